name: telegraf
description: >
  A model of one version of the intel_pmu plugin: an event on every CPU, uncore on every unit,
  read every 10 s. Its unpinned readers all run at once, but one CPU's events share a mutex, so they
  share no IPI, and one reader here makes the same calls. Its events are configured; these are assumed.
interval: 10s
policy: remote
skip_missing: true
events:
  - cycles,instructions,cache-references,cache-misses
  - uncore_imc/cas_count_read/,uncore_imc/cas_count_write/
