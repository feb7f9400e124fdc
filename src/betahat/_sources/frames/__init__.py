"""Tables and arrays in memory, from each library."""
