"""The least that a served read can cost in Python: the host's calls for it, and no model.

`python -m bench.bare_supervisor PROGRAM...` answers the program's 8-byte reads with zeros.
"""

import select
import sys

from perfd.programs.live import procfs
from perfd.programs.live.launch import ESSENTIAL, launch
from perfd.programs.live.seccomp import When

_COUNT = bytes(8)


def main(command: list[str]) -> int:
    reads = ("read", When(2, 0xFFFFFFFF, (len(_COUNT),)))
    with launch(
        command, {}, [reads, *((name, None) for name in ESSENTIAL)], lambda tid: False
    ) as program:
        listener, poll = program.listener, select.poll()
        for fd in (listener.fd, program.ended):
            poll.register(fd, select.POLLIN)
        while poll.poll() == [(listener.fd, select.POLLIN)]:
            if (trap := listener.receive()) and trap.name != "read":
                trap.answer(None)
            elif trap:
                procfs.link(trap.tid, trap.arguments[0])  # exec must ask whose descriptor it is.
                trap.write(trap.arguments[1], _COUNT)
                trap.answer(len(_COUNT))
        return program.status()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
