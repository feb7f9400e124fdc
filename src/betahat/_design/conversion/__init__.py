"""From the summary of one design to that of another, without the rows."""
