"""What `perf stat` does, done to a modelled machine."""
