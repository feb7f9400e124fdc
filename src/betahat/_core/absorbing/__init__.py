"""Absorbed effects: projecting columns onto dummies that are never formed."""
