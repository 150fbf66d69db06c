# A user disables a PT event, while KVM enters and leaves a guest on its CPU.
# `perfd explore` knows by itself that an event stays off until somebody enables it.

name: as posted
machine: {preset: intel-server, packages: 1, cores: 2, changes: {pt_local: as_posted, vpa_pmu: as_posted}}
steps:
  - task.create: {name: vcpu}
  - task.run: {name: vcpu, cpu: 2}
  - event.open: {name: trace, event: intel_pt//, cpu: 2}
  - parallel:
      - - vcpu.enter: {name: vcpu}
        - vcpu.exit: {name: vcpu}
      - - event.disable: {name: trace, caller: 0}
---
name: corrected
machine: {preset: intel-server, packages: 1, cores: 2}
steps:
  - task.create: {name: vcpu}
  - task.run: {name: vcpu, cpu: 2}
  - event.open: {name: trace, event: intel_pt//, cpu: 2}
  - parallel:
      - - vcpu.enter: {name: vcpu}
        - vcpu.exit: {name: vcpu}
      - - event.disable: {name: trace, caller: 0}
