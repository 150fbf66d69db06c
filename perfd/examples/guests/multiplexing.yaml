# A guest with more events than counters, as under `perf stat`: 100 turns.
#
# Two pairs of events take turns on two general counters, while instructions and cycles stay on
# fixed ones. Each turn stops and restarts all four. The fixed counters' host events are reused; a
# general counter's selector has changed, so its event is released and made again.

name: multiplexing
vcpu: {general: 2}
steps:
  - wrmsr: {msr: GLOBAL_CTRL, value: 0}
  - wrmsr: {msr: FIXED_CTR_CTRL, value: 0x33}
  - repeat: 50
    steps:
      # Branches and branch misses.
      - wrmsr: {msr: PERFEVTSEL0, value: 0x4300c4}
      - wrmsr: {msr: PERFEVTSEL1, value: 0x4300c5}
      - wrmsr: {msr: PMC0, value: 0}
      - wrmsr: {msr: PMC1, value: 0}
      - wrmsr: {msr: GLOBAL_CTRL, value: 0x300000003}
      - work: &tick
          counts:
            instructions: 1000000
            cycles: 2000000
            branches: 200000
            branch-misses: 4000
            cache-references: 30000
            cache-misses: 5000
      - wrmsr: {msr: GLOBAL_CTRL, value: 0}
      - rdpmc: {index: 0}
        expect: {value: 200000}
      - rdpmc: {index: 1}
        expect: {value: 4000}

      # Cache references and cache misses.
      - wrmsr: {msr: PERFEVTSEL0, value: 0x434f2e}
      - wrmsr: {msr: PERFEVTSEL1, value: 0x43412e}
      - wrmsr: {msr: PMC0, value: 0}
      - wrmsr: {msr: PMC1, value: 0}
      - wrmsr: {msr: GLOBAL_CTRL, value: 0x300000003}
      - work: *tick
      - wrmsr: {msr: GLOBAL_CTRL, value: 0}
      - rdpmc: {index: 0}
        expect: {value: 30000}
      - rdpmc: {index: 1}
        expect: {value: 5000}
  # Each write that starts the counters is itself an instruction.
  - rdmsr: {msr: FIXED_CTR0}
    expect: {value: 100000100}
  - rdmsr: {msr: FIXED_CTR1}
    expect: {value: 200000000}
