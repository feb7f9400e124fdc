"""Fixed effects that are projected out of the other columns, and never formed as dummies."""
