"""Counts the interrupts that whole programs cause on a stock kernel. See ../README.md."""
