# Unlisted CPUs are taken to be offline: 0,3.
# PMUs and costs are taken from the intel-server preset, because the source does not name the processor.
# Idle CPUs are taken to halt, and need an IPI to wake, because the source does not show bare-metal Intel.
version: 1
preset: intel-server
cpus:
- {cpu: 1, package: 0, core: 0}
- {cpu: 2, package: 0, core: 1}
- {cpu: 4, package: 1, core: 2}
idle: halting
