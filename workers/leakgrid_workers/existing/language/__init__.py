"""Scoring a language model that was fine-tuned, against the model that it started from."""
