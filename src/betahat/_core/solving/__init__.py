"""Solvers: least squares, its least-norm form, the elastic net and the search of subsets."""
