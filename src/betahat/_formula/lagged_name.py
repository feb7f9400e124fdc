"""The name of a column that `lag` or `lead` has shifted."""


class Lagged(str):
    """A name such as "lag(x, 2)", which knows what it stands for."""

    column: str
    periods: int  # negative for a lead
