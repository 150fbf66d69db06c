"""The files in /sys, /proc and /dev by which a program finds its way around a modelled machine.

They show the machine as it was when the program started. `live/paths.py` leads the program to them.
"""

from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

from perfd.model.hardware.files import FILES
from perfd.programs.sysfs import proc
from perfd.programs.sysfs.drivers import Drivers
from perfd.programs.sysfs.topology import Topology
from perfd.programs.sysfs.tree import DriverFile, Folder, Link, ListedOverlay, Overlay, nested
from perfd_client.typed import Blocking

TRACEFS = "/sys/kernel/tracing"
# A tracepoint's samples are blank at most, so its format has only the fields that all have.
_COMMON_FIELDS = (
    ("unsigned short common_type", 0, 2, 0),
    ("unsigned char common_flags", 2, 1, 0),
    ("unsigned char common_preempt_count", 3, 1, 0),
    ("int common_pid", 4, 4, 1),
)


class MachineFiles:
    def __init__(
        self, client: Blocking, isolated: Collection[int] = (), paranoid: int | None = None
    ) -> None:
        self._facts = facts = client.call("machine.sysfs")
        info = client.call("machine.info")
        self.topology = topology = Topology(info["cpus"], facts)
        self.processor, of_drivers = facts["processor"], Drivers(topology, facts).folder
        cpus = partial(
            topology.cpu_folder,
            info.get("isolcpus") or isolated,
            of_drivers("/sys/devices/system/cpu"),
        )
        hosts_pmus = (path.name for path in Path("/sys/bus/event_source/devices").glob("*"))
        pmus = {name: partial(_pmu, name, files) for name, files in facts["pmus"].items()}
        system = Overlay(cpu=cpus, node=topology.node_folder)
        now = {
            "nmi_watchdog": str(int(facts["nmi_watchdog"])),
            "perf_event_max_sample_rate": str(facts["max_sample_rate"]),
        }
        sysctls = (name for name, row in FILES.items() if row.path.startswith("/proc/"))
        settings = Overlay({name: DriverFile(name, text=now.get(name)) for name in sysctls})
        if paranoid is not None:
            settings["perf_event_paranoid"] = paranoid
        sensors = Folder(
            platform=lambda: _platform(of_drivers("/sys/devices/platform")()),
            virtual=Overlay(powercap=of_drivers("/sys/devices/virtual/powercap")),
        )
        classes = {name: of_drivers(f"/sys/class/{name}") for name in ("hwmon", "powercap")}
        self.root = Overlay(
            sys=Overlay(
                {"class": Overlay(classes)},
                fs=Overlay(resctrl=of_drivers("/sys/fs/resctrl")),
                devices=ListedOverlay(
                    {**dict.fromkeys(hosts_pmus), **pmus, **sensors, "system": system}
                ),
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
            dev=Overlay(cpu=of_drivers("/dev/cpu")),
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


def _pmu(name: str, files: Mapping[str, str]) -> Folder:
    interval = "perf_event_mux_interval_ms"
    return nested({**files, interval: DriverFile(interval, pmu=name, text=files[interval])})


def _platform(chips: Folder) -> Folder:
    """The host's other devices show through."""
    platform = Path("/sys/devices/platform")
    entries = dict.fromkeys(path.name for path in platform.glob("coretemp.*")) | chips
    return ListedOverlay(entries) if entries else Overlay()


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
