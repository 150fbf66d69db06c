"""One agent on one machine, under several read policies."""
