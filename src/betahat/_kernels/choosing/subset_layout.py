"""How `subsets.py` and its callers lay out a node."""

# The rows of a node's layout. By position: its terms, the number of columns before each, and their
# rank. Then the positions, and the columns, that it took from its source; the first column of each
# row of its triangle; and its state.
TERMS, STARTS, RANKS, PICKS, COLUMNS, PIVOTS, STATE = range(7)
# The state: how many terms it has, with the response; how many are fixed; its latest child.
SIZE, FIXED, NEXT = range(3)
# The rows of its figures: the SSE of the terms before each position, a figure for the term at each
# position, and the slope of each column.
LEADING, COSTS, SLOPES = range(3)
# Slot 0 has the whole model in the formula's order. A search stacks its nodes after a spare one.
SPARE, STACK = 1, 2
