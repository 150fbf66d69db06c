"""Whether the guests that `load` and `soak` bring can run on a machine."""

from perfd_client.typed import Blocking
from perfd_client.vpmu.msrs import Msr


def can_run_guests(client: Blocking) -> bool:
    """They are written for Intel's version 2, on cores of one kind."""
    info = client.call("machine.info")
    if not info.get("virtualization", True):
        return False
    cpu = next(each["cpu"] for each in info["cpus"] if each["online"])
    registers = {each["msr"] for each in client.call("cpu.msrs", cpu=cpu)["msrs"]}
    return Msr.GLOBAL_CTRL in registers and any(pmu["name"] == "cpu" for pmu in info["pmus"])
