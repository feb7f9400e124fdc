"""Many small fits at once: the moments and solutions of groups and windows."""
