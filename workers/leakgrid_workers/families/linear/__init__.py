"""Linear models that need NumPy alone: their families, and a module that trains and scores each."""
