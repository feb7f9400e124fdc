"""Inference with few clusters, from a small summary of each."""
