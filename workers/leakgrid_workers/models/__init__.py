"""Model kinds, and the solvers of the convex ones."""
