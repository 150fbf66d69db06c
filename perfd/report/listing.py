"""What there is to choose from."""

from collections.abc import Iterable, Mapping
from functools import partial

from perfd.api import METHODS
from perfd.api.client import LocalClient
from perfd.formats.agent import load_agent
from perfd.formats.examples import EXAMPLES, HOMES, examples, shipped
from perfd.model.machine.changes import CHANGES
from perfd.model.machine.costs import profiles
from perfd.model.machine.description import Description
from perfd.model.machine.presets import PRESETS, SUMMARIES, plugin_summaries, processor_summaries
from perfd.report.machine import by_family
from perfd.report.terminal import paragraph, say, show_table

_show_table = partial(show_table, wide=True)


def show_topics(topics: Iterable[str], description: Description) -> None:
    info = LocalClient(description).machine_info()
    pmus = info["pmus"]
    rows: list[tuple[object, ...]]
    for topic in topics:
        if topic == "pmus":
            rows = [(name, p["context"], p["counters"], p["reach"]) for name, p in by_family(pmus)]
            _show_table(["PMU", "context", "counters", "free to read from"], rows)
        elif topic == "events":
            _show_table(
                ["PMU", "events"],
                [
                    (name, " ".join(f"{p['name']}/{e}/" for e in p["events"]))
                    for name, p in by_family(pmus)
                ],
            )
        elif topic == "presets":
            rows = [
                (
                    name,
                    f"{p.packages} × {p.cores} × {p.threads}"
                    + (f" + {p.efficient_cores}" if p.efficient_cores else ""),
                    SUMMARIES[name],
                )
                for name, p in PRESETS.items()
            ]
            _show_table(["preset", "packages × cores × threads", "is"], rows)
        elif topic == "processors":
            _show_table(["processor", "is"], processor_summaries().items())
        elif topic == "agents":
            rows = [
                (name, load_agent(str(path)).description.strip())
                for name, path in shipped("agent").items()
            ]
            _show_table(["agent", "is"], rows)
        elif topic == "plugins":
            _show_table(["installed driver", "events"], plugin_summaries().items())
        elif topic == "changes":
            _show_changes(info["changes"])
        elif topic == "profiles":
            _show_table(["cost profile"], [(name,) for name in profiles()])
        elif topic == "examples":
            _show_table(
                ["example", "shows", "file"],
                [(each.name, each.title, each.path) for each in examples().values()],
            )
            for kind, (folder, command) in HOMES.items():
                say(f"`perfd {command}` takes {', '.join(shipped(kind))}, from {EXAMPLES / folder}")
        else:
            _show_table(
                ["method", "arguments", "does"],
                [
                    (name, " ".join(method.arguments.__struct_fields__), method.doc)
                    for name, method in sorted(METHODS.items())
                ],
            )
        say("")


def _show_changes(forms: Mapping[str, str]) -> None:
    for name, change in CHANGES.items():
        usual = "" if forms[name] == change.default else f"; by default {change.default}"
        usual += " on a core-only one" if usual and change.only_if_asked else ""
        say(f"{name} ({forms[name]} on this machine{usual})", "bold")
        paragraph(change.meaning, mark="  ")
        paragraph(f"As posted: {change.fault or 'The same as corrected.'}", mark="  ")
        paragraph(f"Source: {change.source}.", mark="  ")
        say("")
    paragraph(
        "To switch one, give --change NAME=FORM, where FORM is absent, as_posted or corrected."
    )
