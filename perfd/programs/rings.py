"""An event's ring buffer: who may map or share one, and when it wakes."""

import mmap
import struct

from perfd.programs.abi import PAGE_SIZE, EventAttr, Sample, Type, read_size
from perfd.programs.attrs import refuse
from perfd.programs.process import OpenEvent, Ring, Thread

# Of the capabilities, only `cap_bit0_is_deprecated`. With no `cap_user_rdpmc` and an `index` of 0,
# a program must call `read`.
_CAPABILITIES, _HEADER_BYTES = 0b10, 96
_FIRST_PAGE = struct.Struct(f"40x Q 24x I 964x Q Q {PAGE_SIZE - 1056}x")
#: The order of a ring's table of pages is limited, and so a ring is to 1 GiB.
_PAGES_MAX = 2**18
_INHERITED = "an inherited event has a ring only on one CPU"
#: Assumed, since they depend on the workload, the tracepoint and the processor.
CHAIN_FRAMES, RAW_BYTES, _BRANCHES = 16, 64, 32
_OF_MEMORY = (
    Sample.ADDR | Sample.DATA_SRC | Sample.PHYS_ADDR | Sample.TRANSACTION
    | Sample.WEIGHT | Sample.WEIGHT_STRUCT
)  # fmt: skip
#: The fields that PEBS cannot record, and that need an interrupt for each sample.
_NOT_IN_PEBS = (
    Sample.READ | Sample.CALLCHAIN | Sample.RAW | Sample.STACK_USER | Sample.AUX | Sample.CGROUP
    | Sample.DATA_PAGE_SIZE
)  # fmt: skip
#: All registers but the segments', and those past the general ones.
_PEBS_REGISTERS = 0xFF03FF


def _pebs_bytes(attr: EventAttr) -> int:
    """The size of its adaptive record, or 0 if it rules out large PEBS (`intel_pmu_hw_config`)."""
    barred = _NOT_IN_PEBS | Sample.TIME * attr.use_clockid
    if attr.sample_regs_user & ~_PEBS_REGISTERS or not attr.exclude_kernel:
        barred |= Sample.REGS_USER
    if attr.sample_regs_intr & ~_PEBS_REGISTERS:
        barred |= Sample.REGS_INTR
    fields = attr.sample_type
    if not attr.precise_ip or fields & barred or (attr.wakeup_events and not attr.watermark):
        return 0
    has_registers = attr.precise_ip < 2 or fields & (Sample.REGS_USER | Sample.REGS_INTR)
    parts = {32: fields & _OF_MEMORY, 144: has_registers, 24 * _BRANCHES: attr.has_branch_stack}
    return 32 + sum(size for size, is_there in parts.items() if is_there)


def map_trace(event: OpenEvent, length: int, *, is_writable: bool) -> None:
    """A trace that is mapped read-only is a snapshot, which wakes nobody."""
    if event.ring is not None:
        watermark = min(event.attr.aux_watermark, length) or length // 2
        event.ring.trace_watermark = watermark * is_writable


def new_ring(event: OpenEvent, pages: int) -> Ring:
    """The event that maps it sets the watermark for all that share it."""
    return Ring(pages, event.attr.wakeup_events if event.attr.watermark else 0)


def wakeup_terms(event: OpenEvent) -> dict[str, int]:
    """The arguments of `event.mmap`. Each field of a sample has a word, and some have more."""
    attr, ring = event.attr, event.ring or Ring(0)
    no_chain = attr.exclude_callchain_user and (
        attr.exclude_callchain_kernel or attr.exclude_kernel
    )
    frames = 0 if no_chain else min(CHAIN_FRAMES, attr.sample_max_stack or CHAIN_FRAMES)
    more = {
        Sample.READ: read_size(attr.read_format, len(event.group)) - 8,
        Sample.CALLCHAIN: 8 * frames,
        Sample.RAW: RAW_BYTES * (attr.type == Type.TRACEPOINT),
        Sample.BRANCH_STACK: 24 * _BRANCHES,
        Sample.REGS_INTR: 8 * attr.sample_regs_intr.bit_count(),
        Sample.AUX: attr.aux_sample_size,
    }
    of_user = {
        Sample.REGS_USER: 8 * attr.sample_regs_user.bit_count(),
        Sample.STACK_USER: attr.sample_stack_user and attr.sample_stack_user + 8,
    }
    extra, user = (
        sum(n for bit, n in d.items() if attr.sample_type & bit) for d in (more, of_user)
    )
    return {
        "size": ring.pages * PAGE_SIZE,
        "sample_bytes": 8 * (1 + attr.sample_type.bit_count()) + extra,
        "user_bytes": user,
        "wakeup_bytes": ring.watermark,
        "wakeup_samples": 0 if attr.watermark else attr.wakeup_events,
        "pebs_bytes": _pebs_bytes(attr),
        "trace_wakeup_bytes": ring.trace_watermark,
    }


def samples_per_wakeup(event: OpenEvent) -> int:
    """If nothing else is written to its ring."""
    terms = wakeup_terms(event)
    watermark = min(terms["wakeup_bytes"], terms["size"]) or terms["size"] // 2
    filling = watermark // (terms["sample_bytes"] + terms["user_bytes"]) + 1
    return min(terms["wakeup_samples"] or filling, filling)


def mapped_ring(event: OpenEvent) -> Ring | None:
    """A ring goes with its last mapping."""
    return event.ring if event.ring is not None and event.ring.mapped_through else None


def _is_ring_size(pages: int) -> bool:
    return pages.bit_count() <= 1


def map_ring(event: OpenEvent, length: int, flags: int, offset: int, *, has_aux: bool) -> bytes:
    """Returns the first page."""
    pages, ring = -(-length // PAGE_SIZE), mapped_ring(event)
    refuse(
        "EINVAL",
        {
            "a mapping is whole pages": not length or offset % PAGE_SIZE,
            _INHERITED: event.cpu is None and event.attr.inherit,
            "a ring must be shared": not flags & mmap.MAP_SHARED,
        },
    )
    if offset:
        follows_ring = ring is not None and offset > ring.pages * PAGE_SIZE
        is_trace = has_aux and follows_ring and _is_ring_size(pages)
        refuse("EINVAL", {"only a trace's ring has an offset": not is_trace})
        assert ring is not None
    else:
        refuse(
            "EINVAL",
            {
                "a ring is one page, and then a power of two": not _is_ring_size(pages - 1),
                "its ring has another size": ring is not None and ring.pages != pages - 1,
            },
        )
        refuse("EBUSY", {"its ring is another event's": ring and not is_mapped(event)})
        refuse("ENOMEM", {"the ring is too large": pages - 1 > _PAGES_MAX})
        event.ring = ring = ring or new_ring(event, pages - 1)
    ring.mapped_through.append(event)
    return _FIRST_PAGE.pack(_CAPABILITIES, _HEADER_BYTES, PAGE_SIZE, ring.pages * PAGE_SIZE)


def is_mapped(event: OpenEvent) -> bool:
    return event.ring is not None and event in event.ring.mapped_through


def unmap_ring(event: OpenEvent) -> None:
    if event.ring is not None and is_mapped(event):
        event.ring.mapped_through.remove(event)


def ring_to_share(
    attr: EventAttr, cpu: int | None, target: Thread | None, output: OpenEvent
) -> Ring | None:
    """The ring of `output`, if an event such as this may write to it."""
    is_elsewhere = output.cpu != cpu or (cpu is None and output.target is not target)
    refuse(
        "EINVAL",
        {
            "a ring is for one CPU, or one task": is_elsewhere,
            _INHERITED: cpu is None and attr.inherit,
            "a ring has one clock": attr.clock != output.attr.clock,
            "a ring has one direction": attr.write_backward != output.attr.write_backward,
            "the other event has no ring": mapped_ring(output) is None,
        },
    )
    return output.ring


def set_output(event: OpenEvent, output: OpenEvent | None) -> None:
    refuse("EINVAL", {"it has a ring of its own": output is event or is_mapped(event)})
    event.ring = ring_to_share(event.attr, event.cpu, event.target, output) if output else None


def pause(event: OpenEvent, *, is_paused: bool) -> None:
    ring = mapped_ring(event)
    refuse("EINVAL", {"it has no ring to pause": ring is None or not ring.pages})
    assert ring is not None
    ring.is_paused = is_paused
