"""An older release's journal replays, whatever perfd has learnt to report since.

Taking something out of the record stands for perfd having added it.
"""

import json

import pytest

from perfd import __version__
from tests.support import ROOT, perfd

STORED = ROOT / "tests/stored"


@pytest.mark.parametrize(
    "path", sorted(STORED.rglob("*.journal")), ids=lambda path: str(path.relative_to(STORED))
)
def test_a_stored_journal_replays(path):
    result = perfd("journal", path)

    assert "Every reply is as recorded" in result.stdout
    assert result.exit_code == 0


class Journal:
    def __init__(self, name="core", **header):
        lines = (STORED / f"0.1.0/{name}.journal").read_text().splitlines()
        self.records = [json.loads(line) for line in lines]
        self.records[0].update(header)

    def replies(self, method):
        calls = {each["call"] for each in self.records if each.get("method") == method}
        return [each["reply"] for each in self.records if each.get("done") in calls]

    def drop_rows(self, unwanted):
        """As if they had never been counted."""
        pairs = zip(self.replies("stats.ledger"), self.replies("stats.get"), strict=True)
        for ledger, stats in pairs:
            for row in list(filter(unwanted, ledger["entries"])):
                ledger["entries"].remove(row)
                for total in (ledger["total"], stats["total"], stats["cpus"][row["cpu"]]):
                    for name in total:
                        total[name] -= row["figures"].get(name, 0)

    def replay(self, *options):
        text = "".join(f"{json.dumps(each)}\n" for each in self.records)
        return perfd("journal", "-", *options, stdin=text)


def test_a_new_figure_and_the_rows_that_hold_only_it_are_no_difference():
    journal = Journal()
    for ledger in journal.replies("stats.ledger"):
        for figures in (ledger["total"], *(row["figures"] for row in ledger["entries"])):
            del figures["locks"]
        ledger["entries"] = [row for row in ledger["entries"] if any(row["figures"].values())]

    assert journal.replay().exit_code == 0


def test_estimated_times_are_no_difference():
    journal = Journal()
    for ledger in journal.replies("stats.ledger"):
        for each in (ledger, *ledger["entries"]):
            each["estimates"] = {"taken_ns": 1, "calling_ns": 2}
        nothing = dict.fromkeys(ledger["total"], 0)
        ledger["entries"].append({**each, "cpu": 7, "figures": nothing})

    assert journal.replay().exit_code == 0


def test_a_new_kind_of_row_is_no_difference_and_is_named():
    journal = Journal()
    journal.drop_rows(lambda row: row["cause"] == "rotation")

    result = journal.replay()

    assert result.exit_code == 0
    assert "no ledger rows of their kind: rotation" in result.stdout


def test_what_a_new_kind_of_row_adds_to_each_cpus_counts_is_no_difference():
    journal = Journal()
    journal.drop_rows(lambda row: row["cause"] == "event.read")
    journal.replies("stats.get")[0].clear()  # no ledger has yet shown that the kind is missing

    summary = json.loads(journal.replay("--json").stdout)

    assert summary["difference"] is None
    assert "event.read" in summary["new_causes"]


def test_new_pmus_event_names_and_registers_are_no_difference():
    journal = Journal("x86")
    for info in journal.replies("machine.info"):
        del info["pmus"][1], info["pmus"][0]["events"][0], info["tasks"]
    del journal.replies("cpu.msrs")[0]["msrs"][0]

    assert journal.replay().exit_code == 0


def raise_a_row(journal):
    journal.replies("stats.ledger")[0]["entries"][-1]["figures"]["ipis"] += 1


def raise_a_total(journal):
    journal.replies("stats.ledger")[0]["total"]["xcalls"] += 1


def lower_a_cpus_count(journal):
    journal.replies("stats.get")[0]["cpus"][1]["xcalls"] -= 1


def raise_a_value(journal):
    journal.replies("event.read")[0]["value"] += 1


def drop_one_row_of_a_kind(journal):
    rows = journal.replies("stats.ledger")[0]["entries"]
    rows.remove(next(row for row in rows if row["cause"] == "event.open"))


def add_a_row(journal):
    rows = journal.replies("stats.ledger")[0]["entries"]
    rows.append({**rows[0], "cause": "gone"})


def drop_the_overflows(journal):
    journal.drop_rows(lambda row: row["cause"] == "overflow")


def add_an_event_name(journal):
    journal.replies("machine.info")[0]["pmus"][0]["events"].append("gone")


def garble_a_ledger(journal):
    journal.replies("stats.ledger")[0]["entries"] = [1]


@pytest.mark.parametrize(
    "edit",
    [
        raise_a_row,
        raise_a_total,
        lower_a_cpus_count,
        raise_a_value,
        drop_one_row_of_a_kind,
        add_a_row,
        drop_the_overflows,
        add_an_event_name,
        garble_a_ledger,
    ],
)
def test_any_other_difference_says_that_results_have_been_corrected(edit):
    journal = Journal("x86")
    edit(journal)

    result = journal.replay()

    assert result.exit_code == 1
    for words in ("perfd 0.1.0 wrote", "have been corrected since", "docs/guides/upgrading.md"):
        assert words in result.stdout


def test_this_releases_journal_must_have_every_row_and_is_given_no_excuse():
    journal = Journal(release=__version__)
    journal.drop_rows(lambda row: row["cause"] == "rotation")

    result = journal.replay()

    assert result.exit_code == 1
    assert "recorded 0, replayed 12, at entries.rotation on CPU 3." in result.stdout
    assert "corrected" not in result.stdout
