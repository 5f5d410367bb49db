"""Everything that decides a model's weights, resolved so that equal models have equal recipes."""

from typing import Annotated

import numpy as np
from pydantic import Field, SerializeAsAny

from leakgrid_workers.base.fields import Config
from leakgrid_workers.base.seeds import Stream, generator
from leakgrid_workers.data.config import DataConfig
from leakgrid_workers.settings.methods import Method, is_left_out_of_keys
from leakgrid_workers.settings.models import ModelConfig
from leakgrid_workers.settings.train import Adversary, Descent, Privacy

TRAINING_VERSION = 1
"""Raise this when a change alters the weights that a recipe gives, other than by rounding."""


class Recipe(Config):
    """Its fields, but for those that are None, are hashed into the key of the stored weights."""

    trainer: str
    """The name of the model's family."""
    data: SerializeAsAny[DataConfig]
    model: SerializeAsAny[ModelConfig]
    method: Annotated[SerializeAsAny[Method], Field(exclude_if=is_left_out_of_keys)]
    seed: int
    n: int
    epsilon: float
    threads: int
    closed_form: str | None = None
    descent: Descent | None = None
    adversary: Adversary | None = None
    privacy: Privacy | None = None
    canaries: int | None = None
    irfil: int | None = None
    irfil_attribute: str | None = None
    is_secret: bool | None = None
    """Set for a model that is handed out. Its noise, its batches and its dropout then owe nothing to the seed."""

    def generator(self, stream: Stream, repeat: int) -> np.random.Generator:
        if self.is_secret and stream in (Stream.BATCHES, Stream.INSIDE_THE_MODEL):
            return np.random.default_rng()
        return generator(stream, self.seed, self.n, repeat)
