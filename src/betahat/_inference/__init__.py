"""From a tally to estimates, and everything that is a function of those."""
