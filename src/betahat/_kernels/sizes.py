"""The sizes of buffers, which kernels and their callers must agree on."""

BLOCK = 256  # rows that are copied into the first-level cache at a time
PITCH = BLOCK + 8  # Columns a power of two apart would compete for the same cache sets.
WAITING_ROWS = 8  # of a cluster, which are added to its sums together; it divides BLOCK
