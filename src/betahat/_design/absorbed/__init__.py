"""Absorbed factors in the design: their levels, and the sums for each."""
