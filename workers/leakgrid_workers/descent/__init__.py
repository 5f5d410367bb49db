"""Gradient training of networks, with or without an adversary."""
