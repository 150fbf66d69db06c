"""perfd's own changes to how calls are dispatched. They use only what a plug-in can."""

from perfd.model.core.change import Call, Change, Route


class ReadAnyCpu(Change):
    actions = ("read", "reset")

    def route(self, call: Call) -> Route:
        return Route.HERE if call.event.read_any_cpu else call.route


class ReadableOnCpus(Change):
    actions = ("read", "reset")

    def route(self, call: Call) -> Route:
        return Route.HERE if call.caller.number in call.event.readable_on_cpus else call.route


class GroupIoctl(Change):
    actions = ()
    whole_groups = True


class SpareSleeping(Change):
    """Measured on Linux 7.3, with a task that sleeps and with one that waits to run. Opening an
    enabled event, or a context's first, still sends a call."""

    actions = ("enable", "disable", "pause", "period")

    def route(self, call: Call) -> Route:
        return Route.HERE if call.event.task_sleeps else call.route
