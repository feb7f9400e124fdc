"""Influence measures, and checks of the model's assumptions."""
