"""Guest files: a guest's MSR accesses and work, run through the vPMU under both policies."""
