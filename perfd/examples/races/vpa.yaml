# One user traces for a while, and another counts for a while. They share a CPU's enable flag.
# `perfd explore` knows by itself that the flag must be set while anybody uses it.

name: as posted
machine: {preset: powervm-lpar, cores: 1, threads: 4, changes: {pt_local: as_posted, vpa_pmu: as_posted}}
steps:
  - parallel:
      - - tracepoint.enable: {name: kvmppc_vcpu_stats}
        - tracepoint.disable: {name: kvmppc_vcpu_stats}
      - - event.open: {name: e, event: vpa_pmu/l1_to_l2_lat/, cpu: 3}
        - event.close: {name: e}
---
name: corrected
machine: {preset: powervm-lpar, cores: 1, threads: 4}
steps:
  - parallel:
      - - tracepoint.enable: {name: kvmppc_vcpu_stats}
        - tracepoint.disable: {name: kvmppc_vcpu_stats}
      - - event.open: {name: e, event: vpa_pmu/l1_to_l2_lat/, cpu: 3}
        - event.close: {name: e}
