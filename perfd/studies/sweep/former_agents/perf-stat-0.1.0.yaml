name: perf-stat
description: >
  A model of the pattern of `perf stat -a -I 1000` in Linux 6.12: its default events on every CPU,
  read by one thread that moves to each CPU in turn.
interval: 1s
policy: move
skip_missing: true
events:
  - cpu-clock,context-switches,cpu-migrations,page-faults
  - cycles,instructions,branches,branch-misses
