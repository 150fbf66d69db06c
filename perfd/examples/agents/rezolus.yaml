name: rezolus
description: >
  A model of one version of src/agent/bpf/builder.rs: a pinned group on every CPU, with
  one read for each counter, at up to 100 Hz. This is its bare-metal policy; in a VM it uses `pinned`.
interval: 10ms
policy: remote
pinned: true
read: each
events:
  - "{cycles,instructions}"
