"""Rows that have a time, and perhaps a unit: how periods are counted, and lags across them."""
