"""The one description of a PMU, shaped like its folder in /sys/bus/event_source/devices."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct

from perfd.errors import Refusal, quoted
from perfd.model.hardware.cpu import Scope

#: `task_ctx_nr`. A PMU with `none` has no per-task events.
ContextKind = Literal["hardware", "software", "none"]
ReadFrom = Literal["cpu", "package", "any"]
#: The bits of a config that a term fills, lowest first.
Bits = Sequence[int]

#: A file name's limit, which holds for every name on a machine.
NAME_LENGTH_MAX = 255
#: We keep the config words as one integer.
WORDS = {"config": 0, "config1": 64, "config2": 128, "config3": 192}
#: Anything else in a name would be read as part of an event string's syntax.
_PLAIN_NAME = re.compile(r"[\w.\-]+")
#: The endings of files in `events/` that only describe an event.
NOT_EVENTS = (".scale", ".unit", ".per-pkg", ".snapshot")
_FORMAT = re.compile(r"(config[123]?):(\d\d?(?:-\d\d?)?(?:,\d\d?(?:-\d\d?)?)*)")


class PmuSpec(Struct, kw_only=True, forbid_unknown_fields=True):
    name: str
    #: For `perf_event_attr.type`. One below 0 is handed out when the machine is built.
    type: int = -1
    #: As in `format/`: `umask` → `config:8-15`.
    formats: dict[str, str] = {}
    #: As in `events/`: `cycles` → `event=0x3c`, with `NAME.scale` and `NAME.unit` beside them.
    events: dict[str, str] = {}
    #: CPU lists: where it exists, if not everywhere; and where the events of a shared one live.
    cpus: str | None = None
    cpumask: str | None = None
    #: 0 for one tick of the kernel's.
    mux_interval_ms: int = 0

    # sysfs does not show the rest.
    driver: str
    #: The name that a machine's `drivers` loads it by.
    module: str = ""
    #: Whether it serves perf's generic hardware events, and those of them that sysfs leaves out.
    is_core: bool = False
    generic_events: dict[str, str] = {}
    #: Patterns for the generic events that it refuses as senseless, and not as missing.
    invalid_events: list[str] = []
    #: libpfm4's name for a core PMU, and then those of relatives to use if it lacks that.
    libpfm: list[str] = []
    context: ContextKind = "hardware"
    counters: int | None = None
    #: Whether a config that has no name opens too.
    programmable: bool = False
    #: Who may read an active event without a cross-call: a capability, or `pmu->scope`.
    read: ReadFrom = "cpu"
    scope: Scope | None = None
    readable_on_cpus: str | None = None
    #: Set if the driver moves each new event to the reader CPU of this domain, as uncore does.
    moves_to_reader_of: Scope | None = None
    #: `PERF_PMU_CAP_EXCLUSIVE`, `PERF_PMU_CAP_NO_EXCLUDE` and `PERF_PMU_CAP_NO_INTERRUPT`.
    exclusive: bool = False
    no_exclude: bool = False
    no_interrupt: bool = False
    #: Whether the driver refuses a period with `EINVAL`, before the core says `EOPNOTSUPP`.
    refuses_period: bool = False
    #: How often its driver reads it by timer, so as not to miss a wrap; 0 for never.
    poll_interval_ms: int = 0
    #: In a processor's file: it stands for NAME_0, NAME_1 and so on, or is on one kind of core.
    boxes: int | None = None
    one_for_each: Scope | None = None
    core_kind: Literal["performance", "efficient"] | None = None
    #: With `boxes` as the most: a die has a box for each of these.
    box_for_each: Scope | None = None
    #: Where a package has several dies, it has this name, and a die is its scope.
    name_with_dies: str | None = None
    #: For its driver alone.
    options: dict[str, Any] = {}
    #: A core's event, or its umask and event, in hex → the generic event that it is assumed to
    #: follow, and what percentage of that it counts.
    kin: dict[str, tuple[str, int]] = {}

    def decode(self) -> tuple[dict[str, Bits], dict[str, int]]:
        """Each term's bits, and each event's config."""
        formats = {term: format_bits(text) for term, text in self.formats.items()}
        terms = {**WHOLE_WORDS, **formats}
        return formats, {
            name: config_of(text, terms)
            for name, text in {**self.events, **self.generic_events}.items()
            if not name.endswith(NOT_EVENTS)
        }

    def errno_for_lacking(self, event: str) -> str:
        is_invalid = any(fnmatchcase(event, each) for each in self.invalid_events)
        return "EINVAL" if is_invalid else "ENOENT"

    def unit_of(self, event: str) -> tuple[float, str]:
        return float(self.events.get(f"{event}.scale", 1)), self.events.get(f"{event}.unit", "")


@lru_cache(1024)
def format_bits(text: str) -> Bits:
    if (match := _FORMAT.fullmatch(text)) is None:
        raise Refusal("EINVAL", f"{quoted(text)} is not a format, such as config:0-7")
    spans = ([int(each) for each in span.split("-")] for span in match[2].split(","))
    return tuple(WORDS[match[1]] + bit for span in spans for bit in range(span[0], span[-1] + 1))


WHOLE_WORDS = {word: format_bits(f"{word}:0-63") for word in WORDS}


def deposit(config: int, positions: Bits, term: str, value: int) -> int:
    if value >> len(positions):
        raise Refusal("EINVAL", f"{term}={value:#x} does not fit in its {len(positions)} bits")
    for index, position in enumerate(positions):
        config = config & ~(1 << position) | (value >> index & 1) << position
    return config


def config_of(text: str, formats: Mapping[str, Bits]) -> int:
    """From an `events/` file. A term that the user must fill in (`=?`) is left at 0."""
    config = 0
    for term, equals, value in (each.strip().partition("=") for each in text.split(",")):
        if term in formats and value != "?":
            try:
                number = int(value, 16 if value.lower().startswith("0x") else 10) if equals else 1
            except ValueError:
                raise Refusal("EINVAL", f"{term} must be a number, not {quoted(value)}") from None
            config = deposit(config, formats[term], term, number)
    return config


def fault_in_name(name: str) -> str | None:
    """Say what is wrong, if anything, with the name of a PMU, an event or a format."""
    if _PLAIN_NAME.fullmatch(name):
        return None
    return f"the name {quoted(name)} may hold only letters, digits and _.-"
