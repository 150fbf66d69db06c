"""Running a grid of points, here or on a cluster, into a file of rows."""
