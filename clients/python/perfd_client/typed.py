"""Lets one declaration of a method serve every client, each with its own return type."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

if TYPE_CHECKING:
    from perfd_client.asynchronous import AsyncClient

P = ParamSpec("P")
R = TypeVar("R")


class Blocking(Protocol):
    def call(self, method: str, /, **arguments: Any) -> dict[str, Any]: ...


class Remote(Generic[P, R]):
    """Its declaration has no body: `event_read` sends the arguments it is given to `event.read`."""

    def __init__(self, declaration: Callable[Concatenate[Any, P], R]) -> None:
        self.method = method = declaration.__name__.replace("_", ".", 1)
        positional = declaration.__code__.co_varnames[1:]

        @wraps(declaration)
        def invoke(client: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
            declaration(client, *args, **kwargs)  # Python checks them against its signature.
            arguments = dict(zip(positional, args, strict=False), **kwargs)
            given = {name: value for name, value in arguments.items() if value is not None}
            return client.call(method, **given)

        self._invoke = invoke

    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[P, R]: ...
    @overload
    def __get__(self, client: AsyncClient, owner: type) -> Callable[P, Awaitable[R]]: ...
    def __get__(self, client: object, owner: type) -> Any:
        return self._invoke.__get__(client, owner)
