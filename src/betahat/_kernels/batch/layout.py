"""The layout of the arrays that the batch kernels and their callers exchange."""

# A fit's moments, and a row of a table, begin with the count and the weight. The means follow, or
# the row's values.
COUNT, WEIGHT, MEAN = range(3)

# A fit's results begin with its count and its rank. `BatchResults` describes what follows.
NOBS, RANK, FIRST_RESPONSE = range(3)

# Rows are summed directly in blocks of this many. A longer sum would gather more rounding error
# than merging the blocks does.
BLOCK_ROWS = 32
