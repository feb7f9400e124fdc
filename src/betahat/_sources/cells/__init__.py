"""What the cells of a column mean: numbers, dates, levels and missing values."""
