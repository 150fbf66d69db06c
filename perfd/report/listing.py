"""What there is to choose from."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from perfd.api import METHODS
from perfd.formats.agent import load_agent
from perfd.formats.examples import EXAMPLES, HOMES, examples, shipped
from perfd.model.machine.changes import CHANGES, plugins
from perfd.model.machine.costs import profiles
from perfd.model.machine.presets import PRESETS, SUMMARIES, plugin_summaries, processor_summaries
from perfd.report.document import Block, Table, Text
from perfd.report.machine import by_family
from perfd.report.terminal import say, show
from perfd_client.shapes import MachineInfo

_HEADINGS = {
    "pmus": ["PMU", "context", "counters", "free to read from"],
    "events": ["PMU", "events"],
    "presets": ["preset", "packages × cores × threads", "is"],
    "processors": ["processor", "is"],
    "profiles": ["cost profile"],
    "agents": ["agent", "is"],
    "examples": ["example", "shows", "file"],
    "methods": ["method", "arguments", "does"],
    "plugins": ["installed driver", "events"],
}
TOPICS = (*_HEADINGS, "changes")


def show_topics(topics: Iterable[str], info: MachineInfo) -> None:
    for topic in topics:
        if topic == "changes":
            show(*_changes(info["changes"]))
        else:
            show(Table("", _HEADINGS[topic], list(_rows(topic, info))), wide=True)
        for kind, (folder, command) in HOMES.items() if topic == "examples" else ():
            say(f"`perfd {command}` takes {', '.join(shipped(kind))}, from {EXAMPLES / folder}")
        say("")


def _rows(topic: str, info: MachineInfo) -> Iterator[Sequence[object]]:
    match topic:
        case "pmus":
            for name, pmu in by_family(info["pmus"]):
                yield name, pmu["context"], pmu["counters"], pmu["reach"]
        case "events":
            for name, pmu in by_family(info["pmus"]):
                yield name, " ".join(f"{pmu['name']}/{event}/" for event in pmu["events"])
        case "presets":
            for name, p in PRESETS.items():
                efficient = f" + {p.efficient_cores}" if p.efficient_cores else ""
                yield name, f"{p.packages} × {p.cores} × {p.threads}{efficient}", SUMMARIES[name]
        case "processors":
            yield from processor_summaries().items()
        case "profiles":
            yield from ((name,) for name in profiles())
        case "agents":
            for name, path in shipped("agent").items():
                yield name, load_agent(str(path)).description.strip()
        case "examples":
            yield from ((each.name, each.title, each.path) for each in examples().values())
        case "methods":
            for name, method in sorted(METHODS.items()):
                yield name, " ".join(method.arguments.__struct_fields__), method.doc
        case "plugins":
            yield from plugin_summaries().items()


def _changes(forms: Mapping[str, str]) -> Iterator[Block]:
    yield Text(
        "To switch one, give --change NAME=FORM, where FORM is absent, as_posted or corrected."
    )
    for name, change in CHANGES.items():
        usual = "" if forms[name] == change.default else f"; by default {change.default}"
        usual += " on a core-only one" if usual and change.only_if_asked else ""
        yield Text(f"{name} ({forms[name]} on this machine{usual})", "heading")
        yield Text(change.meaning)
        yield Text(f"As posted: {change.fault or 'The same as corrected.'}")
        yield Text(f"Source: {change.source}.")
    for name, own in plugins.installed().items():
        yield Text(f"{name} ({forms.get(name, 'absent')} on this machine; installed)", "heading")
        yield Text(f"It cannot be used: {own}." if isinstance(own, str) else own.__doc__ or "")
