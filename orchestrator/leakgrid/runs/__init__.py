"""The user's side of a run: starting it, following it, and estimating it."""
