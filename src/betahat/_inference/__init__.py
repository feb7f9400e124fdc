"""Functions of any fitted `LinearModel`: covariances, tests, intervals and diagnostics."""
