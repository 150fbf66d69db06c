"""The model beside the running kernel: the same operations on both, and their interrupts."""
