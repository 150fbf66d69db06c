import io
import json
import sys
import threading
from html.parser import HTMLParser
from unittest.mock import Mock

import pytest
from rich.console import Console

from perfd.cli import compare
from perfd.report import progress, top
from perfd.report.document import Document as Page
from perfd.report.document import Panel, Text
from perfd.report.html import view, write_page
from perfd.report.html.view import SHADES, Scale
from perfd.report.perfetto import trace_writer
from perfd.testing import embedded_daemon
from perfd_client import wire
from tests.report.test_new_causes import BUSY, EVERY_CAUSE
from tests.report.traces import arrows_in, slices_in
from tests.support import Sim, eventually, perfd

MARKUP = '</title></style>"><script>alert(1)</script><img src=x> & {{ 7*7 }}'
OPEN = {"event.open": {"name": "e", "event": "hw/a/", "cpu": 3}}
READS = {"repeat": 5, "steps": [{"event.read": {"name": "e"}}]}


class Document(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if data.strip() and self.lasttag != "style":
            self.texts.append(data.strip())

    def cells(self):
        """Each CPU's (tooltip, classes), in the order drawn."""
        return [
            (attributes["title"], attributes["class"].split()[1:])
            for _, attributes in self.elements
            if attributes.get("title", "").startswith("CPU ")
        ]


def read(sim, cpu, times):
    name = f"e{sim.machine_info()['events']}"
    sim.event_open(name, "hw/a/", cpu=cpu, caller=cpu)
    for _ in range(times):
        sim.event_read(name, caller=0)
    return sim


def panel(name, sim, **more):
    return Panel(name, sim.machine_info()["cpus"], sim.stats_ledger(), **more)


@pytest.fixture
def render(tmp_path):
    def render(page):
        write_page(str(tmp_path / "out.html"), page)
        return Document(tmp_path / "out.html")

    return render


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(scenarios, *options):
        (tmp_path / "s.json").write_text(json.dumps(scenarios))
        return perfd("run", "s.json", *options)

    return run


def test_a_report_leads_with_the_verdict_and_maps_who_was_disturbed(run, tmp_path):
    wrong = {"event.read": {"name": "e"}, "expect": {"value": 7}}
    scenarios = [{"name": "good", "steps": [OPEN, READS]}, {"name": "bad", "steps": [OPEN, wrong]}]

    assert run(scenarios, "--report", "out.html").exit_code == 1

    document = Document(tmp_path / "out.html")
    assert document.texts[1].startswith("Fail")
    assert "bad" in document.texts[2]
    assert any("expected 7, got 0" in text for text in document.texts)
    disturbed = [title for title, classes in document.cells() if "s0" not in classes]
    assert disturbed == ["CPU 3, core 1: 6", "CPU 3, core 1: 2"]


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ("--budget 1000", "Pass"),
        ("--budget 0", "Fail"),
        ("--budget 1000 --machine intel-server", "Fail"),
    ],
)
def test_an_agents_headline_says_pass_or_fail(tmp_path, options, word):
    agent = "-e cycles --policy remote --machine kvm-guest --isolated 2"

    perfd("compare", *agent.split(), *options.split(), "--report", tmp_path / "out.html")

    assert Document(tmp_path / "out.html").texts[1].startswith(word)


def test_the_terminal_and_the_page_share_one_document(tmp_path, monkeypatch):
    built = Mock(wraps=compare.as_document)
    monkeypatch.setattr(compare, "as_document", built)
    agent = "-e cycles --policy remote --machine kvm-guest"

    assert perfd("compare", *agent.split(), "--report", tmp_path / "out.html").exit_code == 0
    assert built.call_count == 1


def test_a_scenario_passes_in_its_headline_and_a_program_that_counts_nothing_fails(run, tmp_path):
    run({"steps": [OPEN]}, "--report", "run.html")
    gated = "--machine kvm-guest --isolated 2 --budget 1 --report exec.html"
    perfd("exec", *gated.split(), "--", "true")

    assert Document(tmp_path / "run.html").texts[1].startswith("Pass")
    assert Document(tmp_path / "exec.html").texts[1].startswith("Fail")


def test_a_report_names_a_scenario_that_destroyed_its_machine(run, tmp_path):
    steps = [{"machine.destroy": {"name": "m"}}]
    scenario = {"name": "gone", "machine": {"name": "m"}, "steps": steps}

    assert run(scenario, "--report", "out.html", "--trace", "out.pftrace").exit_code == 0
    assert "destroyed: gone." in " ".join(Document(tmp_path / "out.html").texts)


def test_every_string_of_a_users_stays_text(render):
    def page(text):
        one = panel(text, read(Sim(), 3, 1), times_ns={text: 5.0}, warnings=[text])
        for entry in one.ledger["entries"]:
            entry["cause"] = text
        return render(Page(text, [Text(text)], [Text(text)], [one]))

    plain, marked_up = page("plain"), page(MARKUP)

    assert [tag for tag, _ in marked_up.elements] == [tag for tag, _ in plain.elements]
    assert marked_up.texts == [MARKUP if text == "plain" else text for text in plain.texts]
    assert not any({"src", "href"} & set(attributes) for _, attributes in plain.elements)
    assert "a\\u202eb\\udc80" in page("a\u202eb\udc80").texts


def test_panels_share_one_scale(render):
    few, many = panel("few", read(Sim(), 3, 2)), panel("many", read(Sim(), 3, 200))

    assert render(Page("", [], [], [few])).cells()[3][1] == [f"s{SHADES}"]
    together = render(Page("", [], [], [few, many])).cells()
    assert (together[3][1], together[8 + 3][1]) == (["s1"], [f"s{SHADES}"])


@pytest.mark.parametrize("counts", [[0], [1], [0, 1, 2], [99, 100], [1, 7, 10**6], [3, 2**70]])
def test_the_legend_holds_every_count_in_its_own_shade(counts):
    scale = Scale(counts)

    for count in counts:
        holding = [band.shade for band in scale.bands if band.least <= count <= band.most]
        assert holding == [scale.shade(count)]
        assert (scale.shade(count) == 0) == (count == 0)


def test_a_map_follows_the_topology_and_marks_isolated_and_offline_cpus(render):
    places = [(7, 4), (-1, -1), (0, 9), (7, 4), (7, 0)]
    cpus = [
        {"cpu": cpu, "package": package, "core": core, "online": package >= 0}
        for cpu, (package, core) in enumerate(places)
    ]

    document = render(Page("", [], [], [Panel("", cpus, Sim().stats_ledger())], isolated=[3]))

    assert document.cells() == [
        ("CPU 2, core 9: 0", ["s0"]),
        ("CPU 4, core 0: 0", ["s0"]),
        ("CPU 0, core 4: 0", ["s0"]),
        ("CPU 3, core 4, isolated: 0", ["s0", "isolated"]),
        ("CPU 1, offline: 0", ["s0", "offline"]),
    ]
    assert "place unknown" in document.texts


def test_among_many_panels_a_warning_comes_first_and_missing_maps_are_owned_up_to(
    render, monkeypatch
):
    monkeypatch.setattr(view, "CELLS_MAX", 8 * 20)
    loud = [panel(f"loud {number}", read(Sim(), 3, 30 - number)) for number in range(30)]
    quiet = panel("quiet", Sim(), warnings=["collects less"])

    document = render(Page("", [], [], [*loud, quiet]))

    assert document.texts.index("collects less") < document.texts.index("loud 0")
    assert len(document.cells()) == 8 * 20
    assert any("11 of these have no map" in text for text in document.texts)


@pytest.mark.parametrize("option", ["--report", "--trace"])
@pytest.mark.parametrize("path", ["absent/out", ".", "", "s.json/out", "x" * 300])
def test_an_unwritable_path_is_refused_before_the_run(run, option, path):
    result = run({"steps": [OPEN]}, option, path)

    assert (result.exit_code, result.stdout) == (2, "")
    assert option in result.stderr


def test_a_run_that_never_starts_leaves_outputs_as_they_were(run, tmp_path):
    (tmp_path / "old").write_text("kept")

    assert run({"steps": 3}, "--report", "new", "--trace", "old").exit_code == 2
    assert not (tmp_path / "new").exists()
    assert (tmp_path / "old").read_text() == "kept"


def test_a_trace_has_a_track_for_each_cpu_and_an_arrow_for_each_cross_call(run, tmp_path):
    from_five = {"event.read": {"name": "e", "caller": 5}}
    scenarios = [{"name": "a", "steps": [OPEN, READS, from_five]}, {"name": "b", "steps": [OPEN]}]

    assert run(scenarios, "--trace", "t").exit_code == 0

    assert list(slices_in(tmp_path / "t")) == [(g, f"CPU {n}") for g in "ab" for n in range(8)]
    callers = [0] * 6 + [5, 0]
    assert arrows_in(tmp_path / "t") == [(f"CPU {caller}", "CPU 3") for caller in callers]


def test_a_scenarios_own_subscription_does_not_end_the_trace(run, tmp_path):
    assert run({"steps": [{"machine.subscribe": {}}, OPEN, READS]}, "--trace", "t").exit_code == 0
    assert len(arrows_in(tmp_path / "t")) == 6


def test_disturbances_that_miss_the_trace_are_reported(run, tmp_path, monkeypatch):
    monkeypatch.setattr(wire, "NOTIFICATIONS_KEPT_MAX", 2)

    result = run({"steps": [OPEN, READS]}, "--trace", "t", "--json")

    assert len(arrows_in(tmp_path / "t")) == 1
    assert json.loads(result.stdout)["scenarios"][0]["untraced"] == 5
    assert "the trace lacks 5 disturbances" in result.stderr


def test_a_group_may_have_any_name(tmp_path):
    with trace_writer(str(tmp_path / "t")) as writer:
        writer.begin("\udc80", 1)

    assert list(slices_in(tmp_path / "t")) == [("\\udc80", "CPU 0")]


def test_a_trace_without_its_extra_says_what_to_install(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "perfetto.protos.perfetto.trace.perfetto_trace_pb2", None)

    result = run({"steps": [OPEN]}, "--trace", "t")

    assert (result.exit_code, result.stdout) == (2, "")
    assert "`trace` extra" in result.stderr
    assert not (tmp_path / "t").exists()


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_progress_appears_on_a_terminal_and_is_wiped(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", screen := Terminal())

    with progress.progress("[red]label", 4) as advance:
        advance(3)
        eventually(lambda: "75%" in screen.getvalue())

    assert "[red]label" in screen.getvalue()
    assert screen.getvalue().endswith("\x1b[2K")


@pytest.mark.parametrize(("stream", "patience"), [(io.StringIO, 0), (Terminal, 3600)])
def test_progress_is_silent_in_a_pipe_and_for_a_short_run(monkeypatch, stream, patience):
    class PunctualTimer(threading.Timer):
        """One that is due fires before the work starts, however the threads are scheduled."""

        def start(self):
            super().start()
            if self.interval == 0:
                self.join()

    monkeypatch.setenv("TERM", "xterm")
    # With this, as in many CI jobs, rich would draw in a pipe too.
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setattr(threading, "Timer", PunctualTimer)
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", patience)
    monkeypatch.setattr(sys, "stderr", screen := stream())

    with progress.progress("label", None) as advance:
        advance()

    assert screen.getvalue() == ""


def sample(sim, seconds):
    return top.Sample(seconds, sim.machine_info(), sim.stats_ledger())


def screen_of(frame, width=80, height=24):
    out = Console(file=io.StringIO(), width=width)
    out.print(top.draw("m", frame, width, height))
    return out.file.getvalue().splitlines()


def test_top_shows_rates_with_the_most_disturbed_first():
    sim = read(Sim(), 3, 50)
    sim.busy("t", 5)
    before = sample(sim, 10)
    read(read(sim, 3, 4), 5, 10)

    rows = [line.split() for line in screen_of(top.difference(before, sample(sim, 12)), width=100)]

    assert rows[4:8] == [
        ["all", "7", "7", "7", "2", "0", "1"],
        ["5", "busy", "5", "5", "5", "0", "0", "0.50", "event.read"],
        ["3", "idle", "2", "2", "2", "2", "0", "0.50", "event.read"],
        ["0", "idle", "0", "0", "0", "0", "0", "0"],
    ]


def test_top_and_traces_show_code_patching_and_forced_ticks(run, tmp_path):
    sim = Sim(**BUSY)
    before = sample(sim, 0)
    for step in EVERY_CAUSE["steps"]:
        for method, arguments in step.items():
            sim.call(method, **arguments)
    frame = top.difference(before, sample(sim, 1000))
    assert "ticks" in "".join(screen_of(frame, width=160))
    assert "forced tick" in "".join(screen_of(frame))
    assert "…" not in "".join(screen_of(frame))

    assert run(EVERY_CAUSE, "--trace", "out.pftrace").exit_code == 0
    trace = (tmp_path / "out.pftrace").read_bytes()
    assert b"code_patching: ipi" in trace
    assert b"forced_tick: tick" in trace


def test_top_counts_from_a_reset():
    sim = read(Sim(), 3, 50)
    before = sample(sim, 0)
    sim.stats_reset()

    frame = top.difference(before, sample(read(sim, 3, 4), 1))

    assert frame.figures[3]["disturbances"] == 4
    assert "the ledger was reset" in screen_of(frame)[1]


@pytest.mark.parametrize("cores", [16, 256, 2048])
def test_top_fits_a_big_machine_on_one_screen(cores):
    sim = Sim(packages=2, cores=cores, threads=1)
    before = sample(sim, 0)

    lines = screen_of(top.difference(before, sample(read(sim, 2 * cores - 1, 3), 1)))

    assert len(lines) <= 24
    assert any(line.endswith("·█") for line in lines)
    assert [str(2 * cores - 1), "idle", "3"] in [line.split()[:3] for line in lines]


def test_top_prints_plain_frames_of_a_named_machine_and_ends():
    with embedded_daemon() as daemon, daemon.connect() as client:
        client.call("machine.create", name="lab", cores=3)
        options = ("top", "--connect", daemon.address, "--interval", 0.01, "--count", 2)

        result, unknown = perfd(*options, "--use", "lab"), perfd(*options, "--use", "lba")

    assert (result.exit_code, result.stdout.count("lab: CPUs 3 idle")) == (0, 2)
    assert "\x1b" not in result.stdout
    assert (unknown.exit_code, "ENOENT" in unknown.stderr) == (1, True)


def test_top_follows_the_machine_that_is_in_use_as_machines_come_and_go():
    with embedded_daemon() as daemon, daemon.connect() as client, daemon.connect() as watcher:
        frames, shown = top.watch(watcher, None, 0), []
        for name in ("first", "second"):
            client.machine_create(name=name)
            client.event_open("e", "hw/a/", cpu=1)
            shown.append(next(frames)[0])
            client.machine_destroy(name)

        assert [*shown, next(frames)[0]] == ["first", "second", "default"]
