"""The lasso, ridge and elastic net: the model at one penalty, and how that is chosen."""
