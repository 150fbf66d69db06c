name: cadvisor
description: >
  A model of one version of perf/collector_libpfm.go: a cgroup event for every
  container, group and CPU, and one unpinned thread that reads each leader every second. Its events
  are configured; these are assumed.
interval: 1s
policy: remote
per: container
events:
  - "{cycles,instructions}"
  - "{cache-references,cache-misses}"
