"""What the compiled reader of text does with bytes."""
