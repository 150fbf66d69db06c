name: rezolus
description: >
  A model of one version of src/agent/bpf/builder.rs: a pinned group on every CPU, with
  one read for each counter, at up to 100 Hz. It has one unpinned reader on bare metal, and a
  pinned one on each CPU in a VM.
interval: 10ms
policy: remote
policy_in_vm: pinned
pinned: true
read: each
events:
  - "{cycles,instructions}"
