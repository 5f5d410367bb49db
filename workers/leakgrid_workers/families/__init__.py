"""All that depends on the kind of model. Each `family.py` imports no torch, so planning is quick."""
