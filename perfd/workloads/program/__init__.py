"""A real program, run or replayed from its log."""
