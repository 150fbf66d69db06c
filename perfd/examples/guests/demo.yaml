# What does reusing a guest's host event save?
#
# A guest stops and restarts a counter 10 times. KVM either recreates the host event behind it each
# time, or pauses and reuses it. If the counter counts instructions, KVM must also add each one that
# it runs for the guest, such as a read of that counter. Last, CPU 0 saves and restores the vCPU.

name: branches
steps:
  # Branches (0xc4), in both modes (bits 16 and 17), enabled (bit 22).
  - wrmsr: {msr: PERFEVTSEL0, value: 0x4300c4}
  - repeat: 10
    steps:
      - wrmsr: {msr: GLOBAL_CTRL, value: 0}
      - wrmsr: {msr: GLOBAL_CTRL, value: 1}
      - work: {counts: {instructions: 50, branches: 10}}
      - rdpmc: {index: 0}
  - rdpmc: {index: 0}
    expect: {value: 100}
---
name: instructions
steps:
  - wrmsr: {msr: PERFEVTSEL0, value: 0x4300c0}
  - repeat: 10
    steps:
      - wrmsr: {msr: GLOBAL_CTRL, value: 0}
      - wrmsr: {msr: GLOBAL_CTRL, value: 1}
      - work: {counts: {instructions: 50, branches: 10}}
      - rdpmc: {index: 0}
  # The work, the 11 writes that started the counter, and the 10 reads.
  - rdpmc: {index: 0}
    expect: {value: 521}
---
name: saved by CPU 0
steps:
  - wrmsr: {msr: PERFEVTSEL0, value: 0x4300c4}
  - repeat: 10
    steps:
      - work: {counts: {instructions: 50, branches: 10}}
      # The vCPU's thread must leave KVM_RUN first, and waits in user space. Its event is off the
      # CPU, so the read is free. A new period still goes to the thread's last CPU, and wakes it.
      - sleep: {user_space: true}
      - rdmsr: {msr: PMC0, caller: 0}
      - wrmsr: {msr: PMC0, value: 5000, caller: 0}
