"""The numeric tolerances, each with its reason. docs/method.md shows how they work together.

A "share" is a ratio of two sums of squares, so a share of 1e-20 is 1e-10 in the data's own units.
"""

# Collinearity and exact fits.

# Double-double moments carry 31 digits. If the part of a column that the others leave unexplained
# were a smaller share than this of the terms that cancel to leave it, fewer than 10 would remain.
SMALLEST_SHARE = 1e-21
# A residual sum of squares below this share of the terms that cancel is the moments' own rounding.
EXACT_FIT_SHARE = 1e-29
# A value that was computed elsewhere has been rounded several times. Twice the largest error of
# one rounding is about what a dozen typical ones come to.
ROUNDINGS = 2
# No column is known better than this, relative to its size, even if its inputs are integers:
# functions such as the logarithm are evaluated to 23 digits.
LEAST_INPUT_ERROR = 1e-23
# A column is named as one that a dropped column depends on if its term in that combination has a
# sum of squares above both this multiple of what is left, and this share of the largest term's.
# Smaller terms may be nothing but rounding.
PARTNER_MULTIPLE, PARTNER_SHARE = 1e3, 1e-26
# A dropped column is an exact combination of others if no more than this share of it is left.
EXACT_DEPENDENCY_SHARE = 1e-28
# A saved model may have dropped a column that would now stay. That is believed if the earlier
# columns leave no more than this share of it unexplained.
SAVED_DEPENDENCY_SHARE = 1e-12

# The choice between float64 and double-double in the solver.

# Cholesky's factorisation in float64 loses about log10 of the sum of the variance inflation
# factors in digits. The first limit keeps 13, and applies to few predictors, for which extended
# precision costs little. The second keeps the 10 that are promised.
FEW_PREDICTORS, MOST_INFLATION_OF_FEW, MOST_INFLATION = 16, 300, 2e5
# With r_j the norm of column j's rounding and V the inverse of X'X, rounding can explain no column
# while the sum of r_j * sqrt(V_jj) is below 1. This leaves a margin for that sum's own error.
SAFE_INPUT_ERROR = 0.7
# Float64 slopes need no refinement while their rounding errors, in units of their standard errors,
# are within about this many times float64's own rounding. Standard errors shrink with the rows, so
# the test tightens in step with them, beyond this many rows.
UNREFINED_ERROR, UNREFINED_ROWS = 500, 1e4
# With the columns scaled to norm 1, a larger entry in the inverse Cholesky factor means that
# applying it would cancel more than two digits, so its low parts are kept.
LARGEST_FLOAT64_WHITENER = 100

# Minimum-norm slopes.

# A column that is only nearly a combination of others gets a part of their slopes only if that adds
# less to the SSE than the first share of it, plus the second share of the explained sum of squares.
HARMLESS_SSE_SHARE, HARMLESS_EXPLAINED_SHARE = 1e-6, 1e-20

# Wide and sparse problems, which are solved from their rows in float64.

# Centring and the SVD may add this much error to a column, relative to its norm.
SVD_ERROR = 1e-14
# While the reciprocal condition number of X X' is above this, Cholesky's factorisation keeps 7
# digits, which one step of refinement doubles.
LEAST_GRAM_RECIPROCAL_CONDITION = 1e-9
# A sparse column's centred sum of squares is a difference. Below this share of the uncentred one,
# which is 100 roundings, the column counts as constant.
SPARSE_CONSTANT_SHARE = 2.2e-14
# LSQR runs to the limit of float64. A second run from its answer, on rescaled columns, has a looser
# tolerance, so that it leaves alone an answer that is already good and has the least norm.
LSQR_TOLERANCE, LSQR_FINISH_TOLERANCE = 1e-15, 1e-12
# LSQR may stand in for the moments while it keeps 10 digits. Its error grows as the square of the
# condition number, which this limits. Centring must not cancel more than this factor either.
MOST_LSQR_CONDITION = 1000
