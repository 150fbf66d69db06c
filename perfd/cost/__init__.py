"""What a workload cost: its setting, its result, the gate and the diff."""
