"""The commands, one to a file. The options that they share are in the folder above."""
