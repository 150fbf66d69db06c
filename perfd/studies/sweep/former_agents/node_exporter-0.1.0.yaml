name: node_exporter
description: >
  A model of one version of collector/perf_linux.go: on every CPU it tries 10 hardware,
  9 software and 20 cache events, ungrouped, and one unpinned thread reads each on every scrape.
# Prometheus's example configuration; its default is 1m.
interval: 15s
policy: remote
skip_missing: true
events:
  - cycles,instructions,cache-references,cache-misses,branches,branch-misses,bus-cycles
  - stalled-cycles-frontend,stalled-cycles-backend,ref-cycles
  - cpu-clock,task-clock,page-faults,context-switches,cpu-migrations,minor-faults,major-faults
  - alignment-faults,emulation-faults
  - L1-dcache-loads,L1-dcache-load-misses,L1-dcache-stores,L1-icache-load-misses
  - LLC-loads,LLC-load-misses,LLC-stores,LLC-store-misses
  - dTLB-loads,dTLB-load-misses,dTLB-stores,dTLB-store-misses,iTLB-loads,iTLB-load-misses
  - branch-loads,branch-load-misses,node-loads,node-load-misses,node-stores,node-store-misses
