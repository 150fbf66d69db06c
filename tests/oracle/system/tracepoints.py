"""Measures what each tracepoint costs to turn on, for perfd/model/pmus/tracepoints/."""

import textwrap
from collections import defaultdict

#: With nothing spinning, waits for RCU are free. KVM comes last, as it calls some of the others.
COMMAND = """
kill $SPINNER
sort /sys/kernel/tracing/available_events | tee built-in | taskset -c 0 tool tracepoints
for name in irqbypass kvm ccp kvm-amd; do [ -e /modules/$name.ko ] && insmod /modules/$name.ko; done
sort built-in /sys/kernel/tracing/available_events | uniq -u | taskset -c 0 tool tracepoints
"""
_IPIS_A_PATCH = {"amd64": 3, "arm64": 1}


def table(architecture: str, output: str) -> str:
    names = defaultdict(list)
    for line in output.splitlines():
        full_name, at_open, at_close = line.split()
        patches, rest = divmod(int(at_open), _IPIS_A_PATCH[architecture])
        if rest or at_open != at_close:
            raise SystemExit(f"the model cannot hold this tracepoint's IPIs: {line}")
        system, name = full_name.split(":")
        names[system, patches].append(name)
    return "".join(
        f"{system} {patches} {line}\n"
        for (system, patches), each in sorted(names.items())
        for line in textwrap.wrap(" ".join(each), 400, break_long_words=False)
    )
