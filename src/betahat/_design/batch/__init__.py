"""What grouped and rolling fits make of a chunk."""
