"""What perfd is measured against. `python -m bench.peers NAME PATH` serves one on a Unix socket."""

import socket
import subprocess
import sys
from collections.abc import Iterator
from compileall import compile_dir
from pathlib import Path
from time import perf_counter
from typing import Any

import msgpack

RELEASES = {"0.1.0": "8d17a90", "0.2.0": "ff15f19"}
_ROOT = Path(__file__).parent.parent


def released_perfd(release: str) -> tuple[str, ...]:
    """The release's command. It is unpacked from this repository's history on first use, and runs
    on the same libraries as today's perfd."""
    home = _ROOT / "build" / f"perfd-{release}"
    if not (unpacked := home / ".unpacked").exists():
        home.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", RELEASES[release]], cwd=_ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=home, check=True)
        for package in ("perfd", "clients/python"):
            compile_dir(home / package, quiet=1)
        unpacked.touch()
    return "env", f"PYTHONPATH={home}:{home}/clients/python", sys.executable, "-P", "-m", "perfd"


def serve_aio_msgpack_rpc(path: str) -> None:
    import asyncio

    import aio_msgpack_rpc

    class DoNothing:
        def __init__(self) -> None:
            for method in ("event.read", "machine.list"):
                setattr(self, method, lambda arguments: {})

    async def main() -> None:
        server = await asyncio.start_unix_server(aio_msgpack_rpc.Server(DoNothing()), path)
        await server.serve_forever()

    asyncio.run(main())


def serve_bare_trio(path: str) -> None:
    """Decode a whole read, answer each request with nothing, and write once."""
    import trio

    async def answer(stream: trio.SocketStream) -> None:
        unpacker, pack = msgpack.Unpacker(), msgpack.Packer().pack
        try:
            async for data in stream:
                unpacker.feed(data)
                await stream.send_all(b"".join([pack((1, each[1], None, {})) for each in unpacker]))
        except trio.BrokenResourceError:
            pass

    async def main() -> None:
        listener = trio.socket.socket(socket.AF_UNIX)
        await listener.bind(path)
        listener.listen()
        await trio.serve_listeners(answer, [trio.SocketListener(listener)])

    trio.run(main)


def simpy_calls_per_second(callers: int, calls_each: int) -> float:
    """Empty calls through one `Store` for each CPU; a caller waits for each to be served."""
    import simpy

    env = simpy.Environment()
    mailboxes = [simpy.Store(env) for _ in range(callers)]

    def cpu(mailbox: simpy.Store) -> Iterator[Any]:
        while True:
            served: Any = yield mailbox.get()
            served.succeed()

    def caller(number: int) -> Iterator[Any]:
        target = mailboxes[(number + 1) % callers]
        for _ in range(calls_each):
            served = env.event()
            target.put(served)
            yield served

    for number, mailbox in enumerate(mailboxes):
        env.process(cpu(mailbox))  # type: ignore[arg-type]
        env.process(caller(number))  # type: ignore[arg-type]
    started = perf_counter()
    env.run()
    return callers * calls_each / (perf_counter() - started)


if __name__ == "__main__":
    {"aio": serve_aio_msgpack_rpc, "trio": serve_bare_trio}[sys.argv[1]](sys.argv[2])
