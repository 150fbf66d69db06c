"""What a kernel change sees and answers. `perfd.changes` makes these names public."""

from collections.abc import Collection
from enum import Enum, auto
from typing import ClassVar, Literal, get_args

from msgspec import Struct

Action = Literal["read", "reset", "enable", "disable", "pause", "period"]
ACTIONS: tuple[Action, ...] = get_args(Action)


class Route(Enum):
    """How a call reaches its event."""

    #: On the caller's CPU. Only for a call that is `within_reach`.
    HERE = auto()
    #: `smp_call_function_single`.
    WAIT = auto()
    #: `smp_call_function_single_async`.
    NO_WAIT = auto()
    #: `smp_call_function_many`: one call, and one wait, for all of a request's that answer so.
    MANY = auto()
    #: When the target next enters the kernel.
    LATER = auto()
    #: Not at all.
    SKIP = auto()


class Cpu(Struct, frozen=True, gc=False):
    number: int
    package: int
    busy: bool
    in_guest: bool
    nohz_full: bool


class Event(Struct, frozen=True, gc=False):
    name: str
    pmu: str
    samples: bool
    inherited: bool
    #: Whether it follows a task, and that task is on no CPU.
    task_sleeps: bool
    #: How far its stored count is behind its counter.
    age_ns: int
    #: What its driver offers, if all of its group has that too.
    read_any_cpu: bool
    readable_on_cpus: frozenset[int]


class Call(Struct, frozen=True, gc=False):
    """Something that Linux would send to another CPU."""

    action: Action
    event: Event
    caller: Cpu
    target: Cpu
    #: Whether the hardware lets the caller do it by itself.
    within_reach: bool
    #: What the changes before this one have chosen, or Linux's `WAIT`.
    route: Route


class Change:
    """A patch to how calls are dispatched. A subclass's docstring says what it does."""

    #: The calls that it is asked about.
    actions: ClassVar[Collection[Action]] = ACTIONS
    #: Whether an ioctl on a whole group is one call, and not one for each member.
    whole_groups: ClassVar[bool] = False

    def route(self, call: Call) -> Route:
        """It may depend only on `call`."""
        return call.route
