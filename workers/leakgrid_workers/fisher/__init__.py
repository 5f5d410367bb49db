"""Per-example Fisher information loss (FIL), after Hannun, Guo and van der Maaten."""
