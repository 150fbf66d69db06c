"""The wire contract, and the generator that keeps it current. Not part of the wheel."""
