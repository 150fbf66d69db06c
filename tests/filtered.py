"""`python filtered.py CALL=ACTION... -- ARGUMENT...` runs perfd under a seccomp filter.

An action is an errno's name, or KILL.
"""

import ctypes
import errno
import os
import resource
import struct
import sys

NUMBERS = {"perf_event_open": 298, "bpf": 321, "pidfd_getfd": 438, "clone3": 435, "ptrace": 101}
NUMBERS |= {"sched_setaffinity": 203, "seccomp": 317, "swapon": 167}
#: What Docker's default profile denies, of all that perfd and its programs use.
DOCKER = ("perf_event_open=EPERM", "bpf=EPERM", "pidfd_getfd=EPERM", "clone3=ENOSYS")
LOAD, IF_EQUAL, RETURN = 0x20, 0x15, 6
FAIL, KILL, ALLOW = 0x50000, 0x80000000, 0x7FFF0000


def install(rules):
    steps = [(LOAD, 0, 0, 0)]
    for name, _, action in (rule.partition("=") for rule in rules):
        result = KILL if action == "KILL" else FAIL | getattr(errno, action)
        steps += [(IF_EQUAL, 0, 1, NUMBERS[name]), (RETURN, 0, 0, result)]
    steps.append((RETURN, 0, 0, ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in steps))
    prctl, zero = ctypes.CDLL(None).prctl, ctypes.c_long(0)
    assert prctl(38, ctypes.c_long(1), zero, zero, zero) == 0
    assert prctl(22, ctypes.c_long(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    install(sys.argv[1 : (end := sys.argv.index("--"))])
    os.execv(sys.executable, [sys.executable, "-m", "perfd", *sys.argv[end + 1 :]])
