"""What `improve` and `forecast` return."""

from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

import pandas as pd

from leakgrid.findings.forecast import Curve, Projection
from leakgrid.reports.checks import checked_limit
from leakgrid.reports.sweep import Sweep
from leakgrid.store.home import PathLike
from leakgrid.store.records import PARAMS
from leakgrid_workers.base.errors import InputError


@dataclass(frozen=True)
class _OfASweep:
    sweep: Sweep = field(repr=False)
    """Of the models that were trained to find this out."""

    def report(self, output: PathLike | None = None) -> Path:
        """Write the HTML report, and return its path. A folder also gets the table and the figure."""
        return self.sweep.report(output)

    def _repr_html_(self) -> str:
        return self.sweep._repr_html_()


@dataclass(frozen=True)
class Improvement(_OfASweep):
    """`params` and `model` are None unless a remedy was found, so that a leaky model is never taken for one."""

    params: dict[str, Any] | None
    """The settings to change, by the names that `set_params` or your `fit` takes."""
    model: Any = field(repr=False)
    """Trained on your training rows."""
    audit: Sweep | None = field(repr=False)
    """Of that model, or of the nearest if it got so far and failed."""
    nearest: dict[str, Any] | None
    """The useful settings that came nearest, if no remedy was found."""

    @property
    def found(self) -> bool:
        return self.params is not None

    def frontier(self) -> pd.DataFrame:
        """A row for each trial, the best first. `on_frontier` marks those that no other beats on both counts."""
        table = self.sweep._stored().frontier().rename(columns={"leakage": "leakage_auc"})
        measured = ["leakage_auc", "test_mse" if "test_mse" in table else "test_accuracy"]
        standing = ["is_under_limit", "is_useful", "on_frontier", "chosen", "error"]
        table = table[[*(name for name in table.columns if name.startswith(PARAMS)), *measured, *standing]]
        return table.rename(columns=lambda name: name.removeprefix(PARAMS)).reset_index(drop=True)


@dataclass(frozen=True)
class Forecast(_OfASweep):
    rows: int
    """The training rows at hand."""
    _curve: Curve = field(repr=False)

    def at(self, n: int) -> Projection:
        """Return the `leakage_auc` that is expected with n training rows, and the `low` and `high` of its interval."""
        if not (isinstance(n, Real) and n % 1 == 0) or n < self._curve.sizes[0]:
            raise InputError(
                f"n must be a whole number from {self._curve.sizes[0]:,.0f}, the least size measured, not {n!r}."
            )
        return self._curve.at(int(n))

    def rows_for(self, limit: float) -> int | None:
        """Return the training rows with which an audit should pass the limit, or None if ten times yours won't do."""
        return self._curve.rows_for(checked_limit("limit", limit), self.rows)
