"""The files in /sys, /proc and /dev by which a program finds its way around a modelled machine.

They show the machine as it was when the program started. `live/paths.py` leads the program to them.
"""

from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

from perfd.programs.sysfs import proc
from perfd.programs.sysfs.topology import Topology
from perfd.programs.sysfs.tree import Folder, Link, ListedOverlay, Msr, Overlay, nested
from perfd_client.typed import Blocking

TRACEFS = "/sys/kernel/tracing"
# A tracepoint's samples are never written, so its format has only the fields that all have.
_COMMON_FIELDS = (
    ("unsigned short common_type", 0, 2, 0),
    ("unsigned char common_flags", 2, 1, 0),
    ("unsigned char common_preempt_count", 3, 1, 0),
    ("int common_pid", 4, 4, 1),
)


class MachineFiles:
    def __init__(self, client: Blocking, isolated: Collection[int] = ()) -> None:
        self._facts = facts = client.call("machine.sysfs")
        info = client.call("machine.info")
        self.topology = topology = Topology(info["cpus"], facts)
        cpus = partial(topology.cpu_folder, info.get("isolcpus", ()) or isolated)
        hosts_pmus = (path.name for path in Path("/sys/bus/event_source/devices").glob("*"))
        pmus = {name: partial(nested, files) for name, files in facts["pmus"].items()}
        system = Overlay(cpu=cpus, node=topology.node_folder)
        settings = Overlay(
            nmi_watchdog=int(facts["nmi_watchdog"]),
            perf_event_max_sample_rate=facts["max_sample_rate"],
            # The model refuses nothing for want of privilege.
            perf_event_paranoid=-1,
            perf_event_mlock_kb=516,
            perf_event_max_stack=127,
            perf_event_max_contexts_per_stack=8,
            perf_cpu_time_max_percent=25,
        )
        self.root = Overlay(
            sys=Overlay(
                devices=ListedOverlay({**dict.fromkeys(hosts_pmus), **pmus, "system": system}),
                bus=Overlay(
                    event_source=partial(_bus, "", pmus),
                    cpu=lambda: _bus("system/cpu/", [f"cpu{n}" for n in range(len(topology.cpus))]),
                    node=lambda: _bus("system/node/", topology.node_names),
                ),
                kernel=Overlay(
                    tracing=partial(_tracefs, facts["tracepoints"]),
                    debug=Overlay(tracing=Link("../tracing")),
                ),
            ),
            proc=Overlay(
                cpuinfo=partial(proc.cpuinfo, topology, facts), sys=Overlay(kernel=settings)
            ),
            dev=Overlay(cpu=self._devices),
        )

    @property
    def environment(self) -> dict[str, str]:
        """perf and libpfm4 would otherwise ask the host's processor, which nothing can trap."""
        processor = self._facts["processor"]
        vendor, family, model = (processor[key] for key in ("vendor", "family", "model"))
        return {
            "PERF_CPUID": f"{vendor}-{family}-{model:X}-{proc.STEPPING:X}",
            # Its `perf` table has the generic events.
            "LIBPFM_FORCE_PMU": processor["libpfm"] or "perf",
        }

    def _devices(self) -> Folder:
        is_x86 = self._facts["processor"]["family"] > 0
        return Folder({str(cpu): Folder(msr=Msr(cpu)) for cpu in self.topology.online if is_x86})


def _bus(within: str, names: Collection[str]) -> Folder:
    return Folder(devices=Folder({n: Link(f"../../../devices/{within}{n}") for n in names}))


def _tracefs(ids: Mapping[str, int]) -> Folder:
    fields = "".join(
        f"\tfield:{field};\toffset:{offset};\tsize:{size};\tsigned:{signed};\n"
        for field, offset, size, signed in _COMMON_FIELDS
    )
    events = {}
    for full_name, id_ in ids.items():
        system, name = full_name.split(":")
        events[f"{system}/{name}/id"] = str(id_)
        events[f"{system}/{name}/format"] = (
            f'name: {name}\nID: {id_}\nformat:\n{fields}\n\nprint fmt: ""'
        )
    return Folder(events=nested(events), available_events="\n".join(ids))
