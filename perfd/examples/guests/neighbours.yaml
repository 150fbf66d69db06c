# Two vCPUs that count for themselves, and a host agent that watches their CPUs.
#
# Each read of a running event forces its guest to exit. A mediated guest is left alone, because
# the host's events are off while it runs. For the same reason the agent no longer sees its work.

name: neighbours
vcpus: 2
steps:
  - vcpu: all
    wrmsr: {msr: PERFEVTSEL0, value: 0x4300c0}
  # The first counts in the guest too. The second, with :H, counts only in the host.
  - host.open: {name: everything, event: instructions, cpu: 1}
  - host.open: {name: host-only, event: "instructions:H", cpu: 2}
  - repeat: 50
    steps:
      - vcpu: all
        steps:
          - work: {counts: {instructions: 1000000}}
          # For I/O, say. A mediated guest pays for switching the PMU at every exit.
          - exit
      - clock.advance: {ns: 1000000}
      - host.read: {name: everything, caller: 0}
      - host.read: {name: host-only, caller: 0}
  # The first write and each exit are instructions too.
  - vcpu: all
    rdpmc: {index: 0}
    expect: {value: 50000051}
