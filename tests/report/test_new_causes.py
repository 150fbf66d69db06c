"""Every view copes with a real machine's causes, and text fits 80 columns in whole words."""

import json

import pytest

from tests.support import perfd

BUSY = {"preset": "skylake-x", "cores": 2, "kernel": {"nohz_full": "7"}}
BUSY["running"] = [{"name": "work", "cpus": "all", "guest": True}]
EVERY_CAUSE = {
    "machine": BUSY,
    "steps": [
        {"event.open": {"name": "hook", "event": "cs", "cpu": 0}},
        {"event.open": {"name": "samples", "event": "cycles/freq=99/", "cpu": 7}},
        {"event.open": {"name": "many", "event": "{r1,r2,r3}", "cpu": 7}},
        {"event.open": {"name": "more", "event": "{r4,r5,r6}", "cpu": 7}},
        {"task.create": {"name": "reader"}},
        *({"task.visit": {"name": "reader", "cpu": cpu}} for cpu in (6, 7, 6)),
        {"task.sleep": {"name": "reader"}},
        {"clock.advance": {"ns": 10**12}},
    ],
}


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (
            "compare -e cycles,cs --interval 1ms --span 1h --isolated 5-7 --budget 1 -v",
            "concurrent",
        ),
        ("stat -x , -e cs,r1,r2,r3,r4,r5 --duration 1h", "thread_wakeups"),
        ("stat -e cs,r1,r2,r3,r4,r5 --duration 1h", "disturbances"),
        ("run", "cross-calls"),
    ],
)
@pytest.mark.parametrize("columns", [80, 60])
def test_text_fits_in_whole_words(command, words, columns, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.json").write_text(json.dumps(BUSY))
    (tmp_path / "s.json").write_text(json.dumps(EVERY_CAUSE))
    arguments = [*command.split(), *(["s.json"] if command == "run" else ["--machine", "m.json"])]

    def output(width):
        monkeypatch.setenv("COLUMNS", str(width))
        result = perfd(*arguments)
        # The counts above stat's cost are in perf's own layout.
        return (result.stdout + result.stderr).rpartition("What the measuring cost")[2]

    text = output(columns)

    assert max(map(len, text.splitlines())) <= columns
    assert words in text
    assert {w for w in text.split() if "─" not in w} == {
        w for w in output(500).split() if "─" not in w
    }


def test_a_page_names_causes_in_plain_words_and_draws_equal_maps_once(tmp_path):
    twice = [EVERY_CAUSE | {"name": name} for name in ("first", "second")]
    perfd("run", "-", "--report", tmp_path / "out.html", stdin=json.dumps(twice))

    page = (tmp_path / "out.html").read_text()

    assert all(each in page for each in ("code patching", "forced ticks", "its thread moved away"))
    assert page.count("<figure") == 1
    assert "<bdi>first</bdi>, <bdi>second</bdi></figcaption>" in page
