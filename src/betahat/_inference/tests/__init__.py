"""Tests of linear hypotheses, of nested fits and of terms."""
