"""The data folder: its tables and their transactions, which are the only truth."""
