"""A soak's result, which is filled in as it runs."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Footprint:
    """The daemon between epochs, with no machine of the soak's."""

    rss_bytes: int
    descriptors: int
    tasks: int
    blocks: int


@dataclass(frozen=True)
class Failure:
    check: str
    detail: str
    machine: str | None


@dataclass
class Summary:
    seed: int
    seconds: float = 0
    epochs: int = 0
    interrupted: bool = False
    requests: int = 0
    #: Those that replies listed.
    xcalls: int = 0
    #: How much there was of each kind of work that only some epochs have.
    work: dict[str, int] = field(default_factory=dict)
    faults: dict[str, int] = field(default_factory=dict)
    checks: dict[str, int] = field(default_factory=dict)
    start: Footprint | None = None
    #: After the last epoch that ran to its end.
    end: Footprint | None = None
    peak_rss_bytes: int = 0
    failure: Failure | None = None
    #: These three are given only after a failure. The last is the command that replays the journal.
    journal: Path | None = None
    log: Path | None = None
    replay: str | None = None
    #: How many epochs ran on each kind of machine.
    machines: dict[str, int] = field(default_factory=dict)
    #: Growth in a million requests; None where the run was too short to tell.
    slopes: dict[str, float | None] = field(default_factory=dict)
    #: Those of the user's scenario that it did not expect.
    refusals: dict[str, int] = field(default_factory=dict)
    #: What was not run or not checked, and why.
    left_out: list[str] = field(default_factory=list)

    def leave_out(self, sentence: str) -> None:
        if sentence not in self.left_out:
            self.left_out.append(sentence)
