"""The levels of factors: how they are coded, pooled, matched and checked."""
