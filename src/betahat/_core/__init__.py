"""Extended precision, moments, the sums over rows and the solver. Arrays only."""
