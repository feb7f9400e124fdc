"""The largest inputs that betahat accepts. Each is checked before the work that it guards."""

COLUMNS = 10_000  # of the design, counting every level of each factor
# Solving takes memory as the square of the columns and time as their cube. The next two limits keep
# a job with little data to seconds and about 2 GB, though a collinear column among thousands takes
# minutes. They do not apply to opening a saved model.
LEVEL_COLUMNS = 6_000  # of those columns, the ones that factors make
WIDE_COLUMNS = 2_000  # numeric ones, if the rows are fewer: that takes the extended-precision solve
TERMS = 10_000  # after a formula is expanded
FORMULA_LENGTH = 200_000  # characters
NESTING = 40  # of brackets, calls, signs and powers
DIFFERENCED = 1_000  # names and operations inside diff(); each nested diff() doubles them
DEGREE = 20  # of poly() and bs()
SPLINE_COLUMNS = 500  # of one bs() or ns()
MODEL_BYTES = 1 << 30  # of a model file
MODEL_ITEMS = 5_000_000  # JSON values in a model file
BATCH_COLUMNS = 500  # grouped or rolling: each fit holds a number for every two of them
ABSORBED_SUMS = 200_000_000  # absorbed levels x columns
CLUSTER_PRODUCTS = 20_000_000  # numbers, for CR2, CR3 and the bootstrap: clusters x columns²
LISTED_VALUES = 100_000  # in one option, such as those of a variable in at=
BOOTSTRAP_DRAWS = 1_000_000
CLUSTER_COLUMNS = 6  # the sums of every subset of them are needed
ESTIMATE_CELLS = 10_000_000  # rows of a table of effects, means or contrasts x coefficients
