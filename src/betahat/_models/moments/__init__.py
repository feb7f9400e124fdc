"""Fits from the moments of many columns, whose rows have different gaps."""
