"""What there is to choose from."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from perfd.api import METHODS
from perfd.api.client import LocalClient
from perfd.formats.agent import load_agent
from perfd.formats.examples import EXAMPLES, HOMES, examples, shipped
from perfd.model.machine.changes import CHANGES, plugins
from perfd.model.machine.costs import profiles
from perfd.model.machine.description import Description
from perfd.model.machine.presets import PRESETS, SUMMARIES, plugin_summaries, processor_summaries
from perfd.report.machine import by_family
from perfd.report.terminal import paragraph, say, show_table
from perfd_client.shapes import MachineInfo

_Table = tuple[Sequence[str], Iterable[Sequence[object]]]


def _pmus(info: MachineInfo) -> _Table:
    rows = [(name, p["context"], p["counters"], p["reach"]) for name, p in by_family(info["pmus"])]
    return ["PMU", "context", "counters", "free to read from"], rows


def _events(info: MachineInfo) -> _Table:
    pmus = by_family(info["pmus"])
    rows = [(name, " ".join(f"{p['name']}/{e}/" for e in p["events"])) for name, p in pmus]
    return ["PMU", "events"], rows


def _presets(_: MachineInfo) -> _Table:
    rows = []
    for name, p in PRESETS.items():
        efficient = f" + {p.efficient_cores}" if p.efficient_cores else ""
        rows.append((name, f"{p.packages} × {p.cores} × {p.threads}{efficient}", SUMMARIES[name]))
    return ["preset", "packages × cores × threads", "is"], rows


def _agents(_: MachineInfo) -> _Table:
    paths = shipped("agent").items()
    return ["agent", "is"], [(name, load_agent(str(p)).description.strip()) for name, p in paths]


def _examples(_: MachineInfo) -> _Table:
    return ["example", "shows", "file"], [(e.name, e.title, e.path) for e in examples().values()]


def _methods(_: MachineInfo) -> _Table:
    rows = [(name, " ".join(m.arguments.__struct_fields__), m.doc) for name, m in METHODS.items()]
    return ["method", "arguments", "does"], sorted(rows)


_TABLES: dict[str, Callable[[MachineInfo], _Table]] = {
    "pmus": _pmus,
    "events": _events,
    "presets": _presets,
    "processors": lambda _: (["processor", "is"], processor_summaries().items()),
    "profiles": lambda _: (["cost profile"], [(name,) for name in profiles()]),
    "agents": _agents,
    "examples": _examples,
    "methods": _methods,
    "plugins": lambda _: (["installed driver", "events"], plugin_summaries().items()),
}
TOPICS = (*_TABLES, "changes")


def show_topics(topics: Iterable[str], description: Description) -> None:
    info = LocalClient(description).machine_info()
    for topic in topics:
        if topic == "changes":
            _show_changes(info["changes"])
        else:
            show_table(*_TABLES[topic](info), wide=True)
        for kind, (folder, command) in HOMES.items() if topic == "examples" else ():
            say(f"`perfd {command}` takes {', '.join(shipped(kind))}, from {EXAMPLES / folder}")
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
    for name, own in plugins.installed().items():
        say(f"{name} ({forms.get(name, 'absent')} on this machine; installed)", "bold")
        meaning = f"It cannot be used: {own}." if isinstance(own, str) else own.__doc__
        paragraph(" ".join((meaning or "").split()), mark="  ")
        say("")
    paragraph(
        "To switch one, give --change NAME=FORM, where FORM is absent, as_posted or corrected."
    )
