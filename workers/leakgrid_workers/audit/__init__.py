"""Pure functions from per-example signals to a cell's metrics."""
