"""What a real program costs, from a log of its system calls."""
