"""The layout of delimited text: its header, its rows, and the lines that are not data."""
