"""Models that descend in torch: their families, and a module that trains and scores each."""
