"""The tolerance of the sums of groups."""

SMALLEST_EIGENVALUE = 5e-3
