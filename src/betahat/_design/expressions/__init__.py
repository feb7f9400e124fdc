"""The values of a formula's expressions on a chunk, and how far rounding may have moved them."""
