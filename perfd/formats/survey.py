"""What is known of a real machine, from lscpu, a capture or sysfs."""

import re
from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

from perfd.model.hardware.cpu import Place
from perfd.model.machine.description import CapturedPmu, Kernel

K = TypeVar("K", bound=Hashable)


class Identity(NamedTuple):
    #: The architecture, vendor and model, in any order.
    names: str = ""
    #: None if the source would not have said.
    is_virtual: bool | None = None
    idle_driver: str | None = None
    #: CPUID's vendor, family and model; or Arm's implementer, 0 and part.
    model: tuple[str, int, int] | None = None
    #: Who made the firmware. On Arm, nothing else in lscpu's output tells of a cloud.
    firmware: str = ""

    def _says(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.names))

    @property
    def is_amd(self) -> bool:
        return self._says(r"AMD|Hygon")

    @property
    def is_intel(self) -> bool:
        return self._says(r"Intel")

    @property
    def is_x86(self) -> bool:
        return self.is_amd or self.is_intel or self._says(r"x86|\bi[3-6]86")

    @property
    def is_arm(self) -> bool:
        return self._says(r"aarch64|\barm(v\d|64)|\bARM\b|Neoverse|Cortex|Ampere|Kunpeng")

    @property
    def is_power(self) -> bool:
        return self._says(r"POWER|Power\d|\bppc")


class Survey(NamedTuple):
    #: At least one is online.
    places: list[Place]
    identity: Identity
    assumptions: list[str]
    #: `cluster`, `l2` or `l3` → each CPU's number for the one that it is in.
    sharing: Mapping[str, Mapping[int, int]] = {}
    #: `l2` or `l3` → how many there are, from a source that says no more.
    instances: Mapping[str, int] = {}
    #: The CPUs of a hybrid's smaller cores, if the source says.
    efficient: frozenset[int] | None = None
    kernel: Kernel = Kernel()
    pmus: list[CapturedPmu] | None = None


def numbered(keys: Mapping[int, K]) -> dict[int, int]:
    """CPU → a number for its key, counting from 0 in order of appearance, as lscpu does."""
    numbers: dict[K, int] = {}
    return {cpu: numbers.setdefault(key, len(numbers)) for cpu, key in keys.items()}
