# A guest that runs `perf stat` with more events than counters, for a second.
#
# Instructions and cycles stay on fixed counters. Two sets of four events take turns on the general
# ones, and change places at each of the guest's ticks.

name: perf stat
steps:
  - vcpu: all
    steps:
      - wrmsr: {msr: GLOBAL_CTRL, value: 0}
      - wrmsr: {msr: FIXED_CTR_CTRL, value: 0xbb}
      - repeat: 125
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
