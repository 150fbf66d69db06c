"""The plug-in that a soak's daemon loads, as it would a user's file."""

from perfd.changes import Call, Change, Route


class ByName(Change):
    """An event whose name ends in a route, as `e:NO_WAIT` does, is reached by that route."""

    def route(self, call: Call) -> Route:
        return Route.__members__.get(call.event.name.rpartition(":")[2], call.route)
