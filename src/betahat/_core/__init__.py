"""Moments, kernels, extended precision and the solver. Arrays only."""
