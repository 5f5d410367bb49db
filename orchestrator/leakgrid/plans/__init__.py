"""A spec's cells, their keys, and the cells that a search proposes."""
