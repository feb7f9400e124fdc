"""Many fits of one formula: one for each group, or for each window."""
