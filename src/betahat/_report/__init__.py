"""What people read: summaries, tables, derivations, plots and reports."""
