"""Paths to files, and the readers of formats other than text."""
