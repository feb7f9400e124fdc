"""The functions that fit models."""
