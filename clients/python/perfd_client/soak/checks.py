"""The rules that a soak holds the daemon to. Actors bring the facts; this file judges them."""

from collections.abc import Mapping, Sequence

from perfd_client.soak.tally import Tally, XCalls

#: Room for ended machines that await the collector, and for a stalled reader's 8 MiB outbox.
RSS_GROWTH_BYTES_MAX = 48 * 2**20


class CheckFailed(Exception):
    def __init__(self, check: str, detail: str) -> None:
        super().__init__(f"{check}: {detail}")
        self.check = check
        self.detail = detail


class Checks:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally

    def times(self, event: str, enabled: int, running: int) -> None:
        self._require(
            "times", running <= enabled, f"{event} ran for {running} ns of {enabled} enabled"
        )

    def counts(self, event: str, value: int, rate: int, running_ns: int) -> None:
        self._require(
            "counts",
            value == rate * running_ns,
            f"{event} reads {value}, after {running_ns} ns at a rate of {rate}",
        )

    def harvests(self, event: str, total: int, rate: int, running_ns: int) -> None:
        counted = rate * running_ns
        self._require(
            "harvests", total == counted, f"{event} counted {counted}, but handed out {total}"
        )

    def guests(self, what: str, seen: int, worked: int) -> None:
        self._require("guests", seen == worked, f"{what} is {seen}, but its work makes it {worked}")

    def invariants(self, violations: Sequence[str]) -> None:
        self._require("invariants", not violations, "; ".join(violations[:3]))

    def calls(self, sent: int, served: int) -> None:
        self._require(
            "calls", sent == served, f"the ledger has {sent} cross-calls, but {served} were served"
        )

    def ledger(self, filed: XCalls, heard: XCalls, unheard: XCalls) -> None:
        for key in sorted({*filed, *heard}):
            cpu, cause = key
            self._require(
                "ledger",
                heard[key] <= filed[key] <= heard[key] + unheard[key],
                f"the ledger gained {filed[key]} cross-calls to CPU {cpu} for {cause}, but replies "
                f"listed {heard[key]}, and unread ones could add {unheard[key]}",
            )

    def answers(self, what: str, got: Sequence[object], owed: Sequence[object]) -> None:
        self._require(
            "answers",
            got == owed,
            f"{what} got {len(got)} replies ending {got[-3:]}, for {len(owed)} ending {owed[-3:]}",
        )

    def leaks(self, found: Mapping[str, int], expected: Mapping[str, int]) -> None:
        wrong = [
            f"{found[kind]} {kind}, where {count} are in use"
            for kind, count in expected.items()
            if found[kind] != count
        ]
        self._require("leaks", not wrong, "there are " + "; ".join(wrong))

    def memory(self, rss_bytes: int, first_rss_bytes: int) -> None:
        self._require(
            "memory",
            rss_bytes - first_rss_bytes <= RSS_GROWTH_BYTES_MAX,
            f"RSS grew from {first_rss_bytes >> 20} MiB to {rss_bytes >> 20} MiB",
        )

    def log(self, errors: str) -> None:
        self._require("log", not errors, f"the daemon logged {errors.strip()[:200]}")

    def _require(self, check: str, holds: bool, otherwise: str) -> None:
        self._tally.checked(check)
        if not holds:
            raise CheckFailed(check, otherwise)
