"""How a method gets into the table."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar, get_args, get_type_hints

from msgspec import Struct

from perfd.api.request import Request
from perfd.errors import Refusal, no_such
from perfd.model.core.operation import Steps
from perfd.model.machine.changes import ADDED_BY
from perfd.model.machine.description import Strict

Handler = Callable[[Request, Any], Steps[Struct]]
F = TypeVar("F", bound=Callable[..., object])


class NoArguments(Strict):
    pass


class Done(Struct):
    pass


@dataclass(frozen=True, slots=True)
class Method:
    name: str
    arguments: type[Struct]
    reply: type[Struct]
    doc: str
    #: Errno → when, besides the refusals that any method can give.
    errors: Mapping[str, str]
    #: None for a method about the connection, which the daemon answers itself.
    handler: Handler | None
    #: Whether it takes `explain`, and its reply has room for the answer.
    explains: bool = False


METHODS: dict[str, Method] = {}


def find_method(name: str) -> Method:
    try:
        return METHODS[name]
    except KeyError:
        raise Refusal("ENOSYS", no_such("method", name, sorted(METHODS))) from None


def describe(name: str, function: Callable[..., Any], errors: Mapping[str, str]) -> Method:
    """A handler's annotations give its types, and its docstring its help."""
    hints = get_type_hints(function)
    doc = " ".join((function.__doc__ or "").split())
    explains = "explain" in hints["args"].__struct_fields__
    if inspect.isgeneratorfunction(function):
        reply = get_args(hints["return"])[-1]
        return Method(name, hints["args"], reply, doc, errors, function, explains)

    def immediate(request: Request, args: Any) -> Steps[Struct]:
        reply: Struct = function(request, args)
        return reply
        yield  # Makes this a generator, though it never waits.

    return Method(name, hints["args"], hints["return"], doc, errors, immediate, explains)


def _needing(change: str, method: Method) -> Method:
    def if_present(request: Request, args: Any) -> Steps[Struct]:
        if request.machine.asked_changes.get(change) == "absent":
            problem = f"this kernel has no {method.name}, since the change {change} is absent"
            raise Refusal("ENOSYS", problem)
        assert method.handler is not None
        return (yield from method.handler(request, args))

    errors = {**method.errors, "ENOSYS": f"the change `{change}` was set to `absent`"}
    return replace(method, errors=errors, handler=if_present)


def method(name: str, **errors: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        found = describe(name, function, errors)
        METHODS[name] = _needing(ADDED_BY[name], found) if name in ADDED_BY else found
        return function

    return register


def connection_method(
    name: str, arguments: type[Struct], reply: type[Struct], doc: str, **errors: str
) -> None:
    METHODS[name] = Method(name, arguments, reply, doc, errors, None)
