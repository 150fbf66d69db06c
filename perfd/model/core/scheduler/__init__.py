"""Which events are on a CPU's counters, and how much enabled and running time each gains.

It is written from the rules in docs/internals/scheduling.md, and C3 or T7 in a comment names one.

    lines      what is kept for each context and CPU, and the order of groups in a line
    clocks     when clocks move, and how an event's times are settled as its state changes
    dealing    offering a line its PMU, and the occasions: an event, a task, a cgroup or hotplug
    events     installing, removing, enabling and disabling; siblings joining and leaving
    rotation   the timer's tick, and what `cycles` needs in order to repeat ticks

Nothing here waits. Callers have brought `cpu` up to date, so the time is `cpu.now` unless `now` is
given. Where an event's context is not live, `cpu` may be just the caller's, and is left alone.
"""

from perfd.model.core.scheduler.clocks import (
    Timeline,
    clock_stamps,
    credit_running,
    is_live,
    keep_clocks_from_going_back,
    peek_times,
    refresh_times,
    set_state_in_transit,
    update_clocks,
)
from perfd.model.core.scheduler.dealing import (
    follow_cgroup,
    go_offline,
    lend,
    put_on,
    step_aside,
    take_back,
    task_arrives,
    task_leaves,
)
from perfd.model.core.scheduler.events import (
    clear_error,
    disable,
    enable,
    groups_to_inherit,
    install,
    join,
    remove,
)
from perfd.model.core.scheduler.lines import ContextSchedule, CpuSchedule, Line, send_to_back
from perfd.model.core.scheduler.rotation import situation, standing, tick, turning

__all__ = [
    "ContextSchedule", "CpuSchedule", "Line", "Timeline", "clear_error", "clock_stamps",
    "credit_running", "disable", "enable", "follow_cgroup", "go_offline", "groups_to_inherit",
    "install", "is_live", "join", "keep_clocks_from_going_back", "lend", "peek_times", "put_on",
    "refresh_times", "remove", "send_to_back", "set_state_in_transit", "situation", "standing",
    "step_aside", "take_back", "task_arrives", "task_leaves", "tick", "turning", "update_clocks",
]  # fmt: skip
