"""A guest's Intel counter MSRs, emulated over host events as KVM does. It uses only the socket."""

from perfd_client.vpmu.msrs import GeneralProtection, Msr
from perfd_client.vpmu.stats import VpmuStats
from perfd_client.vpmu.vcpu import PmiStorm, Vpmu

__all__ = ["GeneralProtection", "Msr", "PmiStorm", "Vpmu", "VpmuStats"]
