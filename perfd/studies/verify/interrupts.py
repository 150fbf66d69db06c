"""A CPU's function-call interrupts, from `/proc/interrupts`."""

from pathlib import Path

from perfd.errors import BadInput

INTERRUPTS = Path("/proc/interrupts")
# The row's label is CAL on x86, but IPI and a varying number on arm64 and RISC-V.
_ROW_TITLE = "Function call interrupts"
_COUNTER_MODULUS = 2**32


def call_interrupts(cpu: int) -> int:
    try:
        text = INTERRUPTS.read_text(errors="replace")
    except OSError as error:
        raise BadInput(
            f"cannot read {INTERRUPTS}: {error.strerror}; run verify where /proc shows it"
        ) from None
    return parse_call_interrupts(text, cpu)


def call_interrupts_since(before: int, cpu: int) -> int:
    return (call_interrupts(cpu) - before) % _COUNTER_MODULUS


def parse_call_interrupts(text: str, cpu: int) -> int:
    heading, _, rows = text.partition("\n")
    row = next((each for each in rows.splitlines() if each.rstrip().endswith(_ROW_TITLE)), None)
    if row is None:
        raise BadInput(
            f"{INTERRUPTS} has no row of {_ROW_TITLE!r}, so there is nothing to count; run verify "
            "on an SMP kernel for x86-64, arm64 or RISC-V, where no container masks the file"
        )
    # Only online CPUs have a column.
    counts = dict(zip(heading.split(), row.partition(":")[2].split(), strict=False))
    if not (count := counts.get(f"CPU{cpu}", "")).isdecimal():
        raise BadInput(f"{INTERRUPTS} has no count for CPU {cpu}; choose an online --target")
    return int(count)
