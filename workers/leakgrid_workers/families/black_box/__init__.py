"""Models that can only be asked for predictions: their families, and a module that trains and scores each."""
