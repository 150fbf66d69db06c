{preset: intel-server, cores: 2, as_posted: true, changes: {pause: absent}}
