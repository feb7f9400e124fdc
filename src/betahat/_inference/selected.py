"""The mark of a model that `select` chose: a note of its statistics, and so of its file."""

SELECTED = (
    "The p-values and intervals ignore that the same rows chose the terms, so they overstate the "
    "evidence. So does cross-validating those terms; select(criterion='cv') repeats the search."
)
