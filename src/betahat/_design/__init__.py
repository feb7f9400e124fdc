"""Terms bound to a source's columns, and what they make of each chunk."""
