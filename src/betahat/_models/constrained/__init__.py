"""Least squares under linear equalities and inequalities."""
