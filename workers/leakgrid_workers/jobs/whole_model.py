"""A stored model as its user wants it back: with the sweep's encoding and preprocessing in front of it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from torch import Tensor, nn

from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.data.own.arrays import as_column
from leakgrid_workers.data.own.config import FileData, OwnData, find_name
from leakgrid_workers.data.own.values import Column, with_gaps
from leakgrid_workers.data.rows import Source
from leakgrid_workers.data.tables import Table
from leakgrid_workers.data.transforms import Transform, fitted_transform
from leakgrid_workers.jobs.job import Job, work_of
from leakgrid_workers.outputs import as_numpy


def rebuilt(
    job: Job, repeat: int, source: Source, weights: Arrays, attachment: bytes, levels: dict[str, list[str]] | None
) -> Any:
    """`levels` has the values of a user's categories."""
    recipe, data = job.recipe, job.recipe.data
    if job.count > 1:  # each array then has a row for each of the job's repeats
        weights = {name: values[repeat - job.first :] for name, values in weights.items()}
    work = replace(work_of(replace(job, first=repeat, count=1), source, "cpu")[0], attachment=attachment)
    model = job.family.rebuild(work, weights)
    transform = fitted_transform(data, source.draw(recipe.seed, recipe.n, repeat), source.reserved)
    if not (transform or data.attributes):
        return model
    if isinstance(data, Table):
        levels = {name: data.levels(name) for name in data.attributes if data.levels(name)}
    settings, codes = (data.settings, data.codes) if isinstance(data, OwnData) else (FileData(path=data.kind), ())
    prepare = Preparation(tuple(data.attributes), levels or {}, codes, settings.for_columns(data.attributes), transform)
    if isinstance(model, nn.Module):
        return Prepared(prepare, model).eval()
    if hasattr(model, "get_params"):
        return Pipeline([("prepare", FunctionTransformer(prepare)), ("model", model)])
    return lambda x: getattr(model, "predict", model)(prepare(x))


@dataclass(frozen=True)
class Preparation:
    """Takes a DataFrame with the data's columns, or rows of numbers with any categories one-hot, to a model's input."""

    features: tuple[str, ...]
    levels: dict[str, list[str]]
    codes: tuple[str, ...]
    settings: FileData
    transform: Transform | None

    def __call__(self, x: Any) -> Array:
        if isinstance(x, pd.DataFrame) and self.features:
            x = np.column_stack([self._encoded(name, x.rename(columns=str)) for name in self.features])
        flat = as_numpy(x).astype(np.float64).reshape(len(x), -1)
        return self.transform(flat) if self.transform else flat

    def _encoded(self, name: str, frame: pd.DataFrame) -> Array:
        if (found := find_name(name, frame.columns)) is None:
            raise InputError(f"The rows have no column {name!r}. The model needs {', '.join(self.features[:40])}.")
        values = frame[found] if frame[found].dtype.kind in "fiub" else frame[found].astype("string").str.strip()
        column = Column(name, with_gaps(as_column(values), name, self.settings), "row {}".format)
        if name not in self.levels:
            numbers = column.numbers(None, {".": "."}, is_declared=True)
            if numbers is None:
                raise column.fault(0, "is not a number.")
            return numbers
        own = column.levels(self.levels[name])
        one_hot = np.array([*own.names, "(missing)"])[own.codes, None] == np.array(self.levels[name])
        if not (is_known := one_hot.any(axis=1)).all():
            raise column.fault(int(is_known.argmin()), "is a category that the model has never seen.")
        return one_hot.argmax(axis=1) if name in self.codes else one_hot[:, 1:]


class Prepared(nn.Module):
    """`model` behind a `Preparation`, through which no gradient passes."""

    def __init__(self, prepare: Preparation, model: nn.Module) -> None:
        super().__init__()
        self.prepare, self.model = prepare, model

    def forward(self, x: Any) -> Tensor:
        return self.model(torch.from_numpy(self.prepare(x)).to(next(self.model.parameters())))
