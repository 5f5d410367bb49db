"""Data sets, and the rows that each repeat draws from them."""
