"""Kernels for choosing a model: folds, the lasso and subsets."""
