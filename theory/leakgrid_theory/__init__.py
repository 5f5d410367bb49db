"""Closed forms for the Gaussian model of Hayes, "Trade-offs between membership privacy & adversarially
robust learning"."""

from leakgrid_theory._gap import loss_gap

__all__ = ["loss_gap"]
