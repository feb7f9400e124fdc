"""Predictions for new rows, and their intervals."""
