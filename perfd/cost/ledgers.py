"""Sums over ledgers: what a stretch of a trial added, and what the parts not run would have."""

from collections import Counter, defaultdict
from fractions import Fraction
from typing import Any

from perfd.model.hardware.ledger import CAUSES_OF_TIME
from perfd_client.shapes import LedgerView

#: (CPU, cause) → figure or estimate → how much.
Added = dict[tuple[int, str], dict[str, int]]
#: The same, by CPU, cause and figure or estimate.
Cells = Counter[tuple[int, str, str]]


def _rows(ledger: Any) -> Added:
    return {(e["cpu"], e["cause"]): e["figures"] | e["estimates"] for e in ledger["entries"]}


def cells_of(ledger: LedgerView) -> Cells:
    rows = _rows(ledger).items()
    return Counter({(*row, name): n for row, amounts in rows for name, n in amounts.items()})


def added(before: LedgerView, after: LedgerView) -> Added:
    """What calls added. Causes that come with time are left out, unless none has passed."""
    earlier, is_instant = _rows(before), before["now"] == after["now"]
    return {
        row: {key: n - earlier[row][key] for key, n in now.items()} if row in earlier else now
        for row, now in _rows(after).items()
        if is_instant or row[1] not in CAUSES_OF_TIME
    }


def calls_in(ledger: LedgerView) -> Added:
    return {row: now for row, now in _rows(ledger).items() if row[1] not in CAUSES_OF_TIME}


def disturbed(rows: Added) -> Counter[int]:
    """By CPU."""
    by_cpu: Counter[int] = Counter()
    for (cpu, _), amounts in rows.items():
        by_cpu[cpu] += amounts["disturbances"]
    return by_cpu


def sum_up(ledger: Any) -> None:
    for part, whole in (("figures", "total"), ("estimates", "estimates")):
        ledger[whole] = {key: sum(e[part][key] for e in ledger["entries"]) for key in ledger[whole]}


def without_time(ledger: LedgerView) -> LedgerView:
    ledger["entries"] = [each for each in ledger["entries"] if each["cause"] not in CAUSES_OF_TIME]
    sum_up(ledger)
    return ledger


class Arrears:
    """What is owed to a ledger for the sweeps and reopenings that were not run."""

    def __init__(self) -> None:
        self._owed: defaultdict[tuple[int, str], dict[str, Fraction]] = defaultdict(dict)

    def note(self, rows: Added, factor: Fraction) -> None:
        """These rows stand for `factor` times as much."""
        more = factor - 1
        for row, amounts in rows.items() if more else ():
            owed = self._owed[row]
            for key, n in amounts.items():
                if n:
                    owed[key] = owed[key] + n * more if key in owed else n * more

    def pay(self, ledger: Any) -> None:
        for entry in ledger["entries"]:
            for key, owed in self._owed[entry["cpu"], entry["cause"]].items():
                part = entry["figures" if key in entry["figures"] else "estimates"]
                part[key] = round(part[key] + owed)
        sum_up(ledger)


def between(before: LedgerView, after: LedgerView) -> LedgerView:
    """All that was recorded from one to the other. Its `now` is how long that took."""
    return _combined(after, before, -1)


def joined(one: LedgerView, other: LedgerView) -> LedgerView:
    return _combined(one, other, 1)


def _combined(one: LedgerView, other: LedgerView, sign: int) -> LedgerView:
    rows: dict[tuple[int, str], Any] = {(e["cpu"], e["cause"]): e for e in one["entries"]}
    for theirs in other["entries"]:
        row = theirs["cpu"], theirs["cause"]
        if (own := rows.setdefault(row, theirs)) == theirs and sign < 0:
            del rows[row]
        elif own is not theirs:
            rows[row] = own = dict(own)
            for part in ("figures", "estimates"):
                amounts: Any = theirs[part]
                own[part] = {key: n + sign * amounts[key] for key, n in own[part].items()}
    entries = [rows[row] for row in sorted(rows)]
    ledger: LedgerView = {**one, "entries": entries, "now": one["now"] + sign * other["now"]}
    sum_up(ledger)
    return ledger


def went_back(before: LedgerView, after: LedgerView) -> bool:
    """Only a reset does that."""
    later = _rows(after)
    return any(
        row not in later or any(later[row][key] < n for key, n in amounts.items())
        for row, amounts in _rows(before).items()
    )
