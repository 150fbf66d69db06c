# A guest that runs `perf record` at 4 kHz, for a fifth of a second.
#
# The typical workload has 2.5 cycles a nanosecond, so a sample is due every 625,000.

name: perf record
on_pmi:
  - wrmsr: {msr: GLOBAL_CTRL, value: 0}
  - rdmsr: {msr: GLOBAL_STATUS}
  - wrmsr: {msr: GLOBAL_OVF_CTRL, value: 0x200000000}
  - rdpmc: {index: 0x40000001}
  - wrmsr: {msr: FIXED_CTR1, value: -625000}
  - wrmsr: {msr: LVTPC, value: 0x400}
  - wrmsr: {msr: GLOBAL_CTRL, value: 0x200000000}
steps:
  - vcpu: all
    steps:
      - wrmsr: {msr: FIXED_CTR1, value: -625000}
      - wrmsr: {msr: FIXED_CTR_CTRL, value: 0xb0}
      - wrmsr: {msr: GLOBAL_CTRL, value: 0x200000000}
      - repeat: 50
        steps:
          - run: {ns: 4000000}
          # The timer interrupts, and is set again.
          - exit: {instruction: false}
          - exit: {fast: true}
      - pmis:
        expect: {value: 800}
