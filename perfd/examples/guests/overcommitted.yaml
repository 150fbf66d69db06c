# `perf stat` and `perf record` together, in 64 vCPUs that share 32 CPUs for a second.
#
# An agent reads every CPU ten times a second. Its pinned event comes before the guest's, so one of
# the guest's counters stands still. Its events leave guests out (H), as a mediated vPMU demands.

name: overcommitted
machine: {preset: intel-server, packages: 1, cores: 33, threads: 1}
vcpus: 64
vcpus_per_cpu: 2
agent:
  events: ["cache-misses:HD", "branch-misses:H", cpu-clock]
  interval_ns: 100000000
on_pmi:
  - wrmsr: {msr: GLOBAL_CTRL, value: 0}
  - rdmsr: {msr: GLOBAL_STATUS}
  - wrmsr: {msr: GLOBAL_OVF_CTRL, value: 0x200000000}
  - rdpmc: {index: 0x40000001}
  - wrmsr: {msr: FIXED_CTR1, value: -625000}
  - wrmsr: {msr: LVTPC, value: 0x400}
  - wrmsr: {msr: GLOBAL_CTRL, value: 0x30000000f}
steps:
  - vcpu: all
    steps:
      - wrmsr: {msr: GLOBAL_CTRL, value: 0}
      - wrmsr: {msr: FIXED_CTR1, value: -625000}
      - wrmsr: {msr: FIXED_CTR_CTRL, value: 0xbb}
      # Each vCPU has its CPU for half of the time.
      - repeat: 63
        steps:
          # Branches, branch misses, cache references and cache misses.
          - wrmsr: {msr: PERFEVTSEL0, value: 0x5300c4}
          - wrmsr: {msr: PERFEVTSEL1, value: 0x5300c5}
          - wrmsr: {msr: PERFEVTSEL2, value: 0x534f2e}
          - wrmsr: {msr: PERFEVTSEL3, value: 0x53412e}
          - &tick
            steps:
              - wrmsr: {msr: PMC0, value: -0x7fffffff}
              - wrmsr: {msr: PMC1, value: -0x7fffffff}
              - wrmsr: {msr: PMC2, value: -0x7fffffff}
              - wrmsr: {msr: PMC3, value: -0x7fffffff}
              - wrmsr: {msr: GLOBAL_CTRL, value: 0x30000000f}
              - run: {ns: 4000000}
              # The timer interrupts, and is set again.
              - exit: {instruction: false}
              - exit: {fast: true}
              - wrmsr: {msr: GLOBAL_CTRL, value: 0}
              - rdpmc: {index: 0}
              - rdpmc: {index: 1}
              - rdpmc: {index: 2}
              - rdpmc: {index: 3}
          # Loads, and three kinds of miss.
          - wrmsr: {msr: PERFEVTSEL0, value: 0x5381d0}
          - wrmsr: {msr: PERFEVTSEL1, value: 0x530151}
          - wrmsr: {msr: PERFEVTSEL2, value: 0x530283}
          - wrmsr: {msr: PERFEVTSEL3, value: 0x530e08}
          - *tick
