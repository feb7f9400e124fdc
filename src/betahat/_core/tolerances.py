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

# Expressions in a formula.

# This is the relative step of the finite difference that measures how a column responds to an
# input. It is far above float64's rounding, and small enough for the response to be linear.
DIFFERENCE_STEP = 2.0**-40
# A column that float64 gets wrong by more than this many roundings is computed exactly.
MOST_ARITHMETIC_ROUNDINGS = 16
# This is the relative error of a few double-double operations, each good to about 2**-104.
EXTENDED_ROUNDING = 2.0**-100
# A time's fraction of a day is rounded too, so a short time has the error of one of this many days.
SHORTEST_TIME_DAYS = 1000

# Absorbed fixed effects. A "gap" is a level's sum, less the sum of its fitted values.

# Conjugate gradients may leave this much error in a column, relative to its spread.
GRADIENTS_ERROR = 1e-12
# They stop at once for a column whose residual's squares are below this share of what is allowed.
GRADIENTS_EARLY_STOP_SHARE = 1e-4
# This is the square of the relative rounding in one sweep over the rows.
SWEEP_ROUNDING_SHARE = 1e-29
# If the greatest weight is over this many times the least, light rows can hide errors from float64.
UNEVEN_WEIGHT_RATIO = 1e8
# Float64 effects keep 10 digits while every combination of the columns keeps, within the levels, a
# sum of squares above the first share of its own. If it is more, the second share times the ratio
# of the greatest weight to the least applies instead...
LEAST_WITHIN_SHARE, WITHIN_SHARE_PER_WEIGHT_RATIO = 1e-3, 1e-6
# ...and this share of the effects' squares is added, as large effects cancel.
WITHIN_EFFECTS_SHARE = 1e-5
# Their products may be in float64 too if this share of them is left for each unit of drift, which
# is the most terms in a sum by or over levels, times the root of the row count.
WITHIN_SHARE_PER_DRIFT = 5e-7
# A double-double sum by level is good to well within this share of the column's uncentred squares.
LEVEL_SUM_ROUNDING_SHARE = 1e-32
# Refinement ends when the gaps' squares are below the first share of the column's (22 digits), the
# second share of that bound on the sums' rounding, or the third share of the effects' squares.
GAP_SHARE, GAP_ROUNDING_SHARE, GAP_EFFECTS_SHARE = 1e-44, 1e-24, 1e-60
# A round of refinement that leaves more than this share of the gaps' squares is making slow
# progress, as a good one gains 12 digits and this is 9.
SLOW_REFINEMENT_SHARE = 1e-18
# Effects whose squares exceed the column's this many times cancel in each row's fitted value.
MOST_EFFECT_SQUARES = 1e4
# The squares that the effects leave must be this many times those that light rows could hide.
HIDDEN_SQUARES_MULTIPLE = 1e13
# A column is constant if its centred squares are below this share of its uncentred ones, as no
# column is known to more than 23 digits.
ABSORBED_CONSTANT_SHARE = 1e-46
# A column that the effects seem to explain may still vary in the light rows. What is left of it is
# taken to be at least the first share, which is the moments' rounding. The fit is refused if that,
# times the ratio of the greatest weight to the least, is above the second share.
LEAST_LEFT_BY_EFFECTS_SHARE, MOST_LIGHT_ROWS_SHARE = 1e-30, 1e-6
# A smaller pivot is 0 in the dummies' Gram matrix of integers, once scaled to a unit diagonal.
DUMMIES_ZERO_PIVOT = 1e-10
# The sums for an absorbed slope err by up to the first share of their terms. Its variable counts as
# constant in a level if less than the second share of its squares about 0 is left there.
SLOPE_SUM_ROUNDING, CONSTANT_IN_LEVEL_SHARE = 1e-29, 1e-26

# Passes over the rows of a fitted model. `explained_scale` is the size of the terms that cancel to
# leave the SSE, and a fit is "tight" if its SSE is tiny beside that.

# Two runs of a query gave the same column if its checksums agree to this share. That leaves room
# for the rounding of sums, here and in the database, and still shows one changed cell in 1e9.
SAME_QUERY_SUMS = 1e-11

# A pass must reproduce the SSE to the first share of it, as each of the two has 10 digits, plus the
# second share of `explained_scale`, which allows for the moments' rounding in a tight fit.
PASS_SSE_SHARE, PASS_TIGHT_SSE_SHARE = 2e-9, 1e-27
# An SSE below this share of `explained_scale` has too few digits in the moments, and is measured.
TIGHT_FIT_SHARE = 100 * SMALLEST_SHARE

# Robust covariances. The "meat" is the variance of the sum of the scores, and z is a row of the
# predictors in the coordinates in which the meat is summed.

# A variance r'M r is a sum of terms that may cancel. At this share of their size or more, it keeps
# 11 digits in float64.
LEAST_FLOAT64_VARIANCE_SHARE = 1e-5
# A smaller share is taken for 0: the first in extended precision, and the second in float64.
ZERO_REFINED_VARIANCE_SHARE, ZERO_FLOAT64_VARIANCE_SHARE = 1e-22, 1e-13
# A refined meat is trusted as much as a float64 variance that is this share of its terms.
REFINED_MEAT_SHARE = 1e-3
# These are shares of the classical variance. Below the first, residuals in float64 are too coarse
# for 11 digits in a robust variance, and below the second, so are refined ones.
LEAST_CLASSICAL_SHARE, LEAST_REFINED_CLASSICAL_SHARE = 1e-9, 1e-19
# This share of it is no more than the effect of the coefficients' own rounding, so it counts as 0.
NEGLIGIBLE_CLASSICAL_SHARE = 1e-24
# A cluster alone decides a combination of the coefficients if the others hold less than this share
# of the information on it. Rounding leaves up to about 1e-13.
ZERO_CLUSTER_SHARE = 1e-11
# A share below the first has too few digits if it is found by subtraction, so it is summed from the
# rows. It is then 0 only if below the second, and is refused from there up to ZERO_CLUSTER_SHARE.
LEAST_SUBTRACTED_SHARE, ZERO_SUMMED_SHARE = 1e-4, 1e-20
# Rounding leaves a cluster's score this share of its length along a direction that its rows lack.
ZERO_SCORE_SHARE = 1e-12
# A direction depends on such a combination if more than this share of its length lies along it.
UNIDENTIFIED_SHARE = 1e-7
# Satterthwaite's sum has fourth powers of a cluster's terms. Up to this size they may cancel.
MOST_CLUSTER_LINK = 10.0
# Bootstrap statistics that differ by less than this share are equal but for rounding.
BOOTSTRAP_TIE = 1e-10
# This is a residual's rounding (5e-17 of the terms that cancel in it) over the accuracy that is
# wanted (1e-11).
RESIDUAL_ROUNDING_OVER_ACCURACY = 5e-6
# Residuals from extended precision are as good as float64 ones that cancel this much.
EXACT_RESIDUAL_CANCELLATION = 100
# No response is over sqrt(n) SDs from its mean. If even that would make a residual's rounding at
# most this many times the typical one, it is harmless, and the true distance is not measured.
HARMLESS_RESIDUAL_ROUNDINGS = 600
# An eigenvalue of the meat below this share of the largest may be 0 and some rounding.
UNRESOLVED_MEAT_EIGENVALUE = 1e-11
# One below this share of the terms that cancel to leave it is 0 and some rounding.
ZERO_MEAT_EIGENVALUE = 1e-14
# The covariance of two directions is needed relative to the root of the product of their
# variances. Float64 fails that where the product is below this share of the largest one's square.
LEAST_VARIANCE_PRODUCT = 1e-7
# A leverage this close to 1 counts as 1 in the meat, as the row's residual is only rounding.
MEAT_UNIT_LEVERAGE = 1e-9
# Below this, 1 - leverage has too few digits in float64, and the meat is refined.
LEAST_FLOAT64_LEVERAGE_COMPLEMENT = 0.02
# The design's moments may stand in for those of z up to the first cancellation in z. The second
# applies with weights, as the meat squares them, and with them any cancellation that they cause.
MOST_SCORE_CANCELLATION, MOST_WEIGHTED_SCORE_CANCELLATION = 1e9, 1e4
# Past this cancellation in z, whose square the meat has, z is whitened in extended precision.
MOST_FLOAT64_SCORE_CANCELLATION = 100
# A covariance's negative eigenvalue that is a smaller share of the largest than this is rounding.
NEGATIVE_COVARIANCE_EIGENVALUE = 1e-12
# Adding this to Newey and West's number of lags keeps a whole number from being rounded down.
WHOLE_LAGS_MARGIN = 1e-9

# Hypothesis tests and comparisons of models.

# No more than this is left of a restriction that the others imply, once all are scaled to 1.
REDUNDANT_RESTRICTION = 1e-13
# Its value must then follow from theirs to this relative error, or they contradict each other.
CONSISTENT_RESTRICTION = 1e-11
# In the search for binding inequalities, a coefficient that the data do not determine moves this
# many times as easily as one that they do. More would cost the search its digits.
UNDETERMINED_REACH = 1e4
# A recombination with no larger entry than this leaves restrictions orthonormal to 13 digits.
LARGEST_RECOMBINATION = 1e3
# A pivot of the restrictions that rounding has made 0 is given this, the size of that rounding.
RESTRICTION_PIVOT_ROUNDING = 1e-16
# A singular value below this, among dropped columns' weights that are scaled to 1, is rounding.
DEPENDENCY_ZERO_SINGULAR_VALUE = 1e-6
# Two fits' moments, each of 10 digits, are those of the same values if they are this close.
SAME_MOMENTS_ERROR = 1e-9
# In that comparison, this much of a column's uncentred norm is added to its spread, so that a
# constant column may differ by its rounding.
SAME_MOMENTS_LEAST_SPREAD = 1e-13
# Two routes to one SSE agree to this share of it, plus a share of `explained_scale`...
SAME_SSE_SHARE = 1e-8
# ...which is the first for two codings of a model, and the second for a model nested in another.
RECODED_TIGHT_SSE_SHARE, NESTED_TIGHT_SSE_SHARE = 1e-20, 1e-24

# The t and F distributions.

# The continued fraction ends once a term changes it by less than this relative amount.
CONTINUED_FRACTION_ERROR = 1e-15
# Newton's method ends after a step this small, as the error that is left is about its square.
LAST_NEWTON_STEP = 1e-8
# No test's level is set below this, so that 1 minus the level is still below 1 in float64.
LEAST_TEST_LEVEL = 1e-15

# Diagnostics.

# A leverage, or one row's share of the SSE, that is this close to 1 is 1 but for rounding.
INFLUENCE_ROUNDING = 1e-11
# A variance below this share of the squares that it is a difference of is only their rounding.
LEAST_DIAGNOSTIC_VARIANCE_SHARE = 1e-12
# Columns that leave less than this share of a constant unexplained span it, as dummies do.
SPANS_CONSTANT_SHARE = 1e-13
# A column that was computed from the fit has only the 10 digits that are promised for it.
FITTED_COLUMN_ROUNDING = 1e-10
# A column whose SD is below this fraction of its mean has too few digits left to be squared.
LEAST_SPREAD_TO_SQUARE = 1e-9
# Fitted values with a smaller share of the response's squares than this vary only by rounding.
LEAST_EXPLAINED_SHARE = 1e-20

# Marginal effects and means.

# A combination is estimable if it misses each dependency among the columns by less than this share
# of its terms. A dependency among float32 columns is known to about a tenth of that.
ESTIMABLE_SHARE = 1e-6
# A cell of the summary is empty if it has less than this share of the weight. Centring and
# uncentring its cross-products leaves about 1e-32.
EMPTY_CELL_SHARE = 1e-26

# Warnings of extrapolation.

# A column whose mean square is this close to its mean is taken to hold only 0 and 1.
BINARY_COLUMN_ERROR = 1e-12
# A new row breaks the dependency of a dropped column on the others if it misses it by 1e-4 SDs and
# 100 roundings. These are the squares of those two numbers.
DEPARTURE_SHARE, DEPARTURE_SQUARED_ROUNDINGS = 1e-8, 1e4
# The allowance for that miss is divided by, so it is kept above this even if the columns are all 0.
LEAST_DEPARTURE_ALLOWANCE = 1e-50

# Correlations.

# Rounding leaves about this much of a correlation, or of a mean in SDs, that is really 0.
ZERO_CORRELATION = 2e-15
# An eigenvalue of a published correlation matrix may be off by this much for each variable.
CORRELATION_EIGENVALUE_ERROR = 1e-13

# Orthogonal polynomials, updates, later passes and model files.

# The most that squares may cancel in forming an orthonormal column from moments, which carry 31
# digits. Learning needs only a well-conditioned basis; joining also converts the summaries to it.
MOST_CANCELLATION_IN_LEARNING = 1e21
MOST_CANCELLATION_IN_JOINING = 1e19
# A standard deviation below this share of the mean is the rounding of the moments.
SMALLEST_RELATIVE_SPREAD = 1e-20
# The square of the moments' rounding (1e-32) over the accuracy wanted of a coefficient (1e-12).
CORRECTION_SHARE = 1e-40
# Effects are combined in float64 while the squares of their terms are at most this many times the
# squares that are left, which keeps 13 digits.
MOST_SQUARES_OF_COMBINED_EFFECTS = 1e6
# The rows are the ones that were summed if their SSE is within this share of the squares that
# cancel in it. Moments carry 31 digits, and long sums lose a few.
SAME_ROWS_SHARE = 1e-27
# A row's projection is in float64 while its terms are at most this many times its size, which
# leaves 12 digits.
MOST_PROJECTION_CANCELLATION = 1e4
# Two files have the same means if they differ by less than this, relative to the columns' sizes.
# It is well above the rounding of a mean.
SAME_FILE_MEANS = 2e-13
# A float64 correlation is good to about 1e-16. What a column adds to the others is the root of
# 1 - R^2, so below this share of its SD it cannot be told from 0, and the column is dropped.
PUBLISHED_RESOLUTION = 2e-8
# A dependency among columns involves the intercept if their means miss it by more than this share.
DEPENDENCY_MEAN_GAP = 1e-5
# Looked-up products cancel in a row's leverage. While their total over the rows is at most this
# many times the total leverage, 12 digits are left.
MOST_LEVERAGE_CANCELLATION = 1e4
# A saved solution must agree with its moments this closely. Machines round differently.
SAVED_SOLUTION_ERROR = 1e-7

# Penalised fits.

# The most that a gradient may miss its optimality condition by, as a correlation, per unit of the
# standardised slopes. It is also the least pivot that float64 can tell from 0.
OPTIMALITY_ERROR = 1e-14
# Each step of refinement gains the digits that the active columns' condition leaves in float64.
PENALISED_REFINEMENTS = 8
# A fit is refused if further steps could still explain this share of the response's variation.
MOST_UNREALISED_GAIN = 1e-10
# Eigenvalues are good to about 1e-16 of their sum, so they serve ridge penalties above this share.
LEAST_RIDGE_SHARE = 1e-10
# The grid of penalties is widened if its last step still lowers the RMSE by this share, or less
# with many rows.
LEAST_TUNING_GAIN = 1e-3

# A chunk's check of its own float64 sums.

# The least eigenvalue of its correlation matrix, and the most rounding in a computed column
# relative to its unexplained part. A short chunk keeps 13 digits, as summing it again costs little.
# A long one keeps 11: only each run's sums are rounded, and those errors average out.
SHORT_CHUNK, LONG_CHUNK = (5e-3, 1e-13), (2e-4, 3e-12)
# The rounding of a chunk's float64 sums of squares, relative to them, with a margin.
FLOAT64_SUM_ERROR = 1e-14
