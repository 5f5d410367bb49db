"""A trial batch through a model, before any sweep starts. It runs in a process of its own, on some of the data's rows.

A user's model is also built again and again, stored and loaded, as workers will do.
"""

import multiprocessing
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.generators import seeded
from leakgrid_workers.data.samples import Sample
from leakgrid_workers.networks.own.checks import ROWS, check_fresh, examine, take_two_steps
from leakgrid_workers.networks.own.hidden_state import hidden_state
from leakgrid_workers.networks.own.modules import Embedding, Wrapped, network, train_by_loop
from leakgrid_workers.networks.own.privacy import privacy_traits
from leakgrid_workers.networks.state import check_reloaded, load_state, outputs_twice, stored_state, unsaved_buffers
from leakgrid_workers.outputs.calls import predict
from leakgrid_workers.outputs.fitting import fitted
from leakgrid_workers.settings.own_models import Backbone, OwnSettings, PythonModel, Shapes, Torchvision, Trial
from leakgrid_workers.user_code.apart import described
from leakgrid_workers.user_code.code import Code
from leakgrid_workers.user_code.dependencies import Watcher
from leakgrid_workers.user_code.environment import watching

_ABOUT_CODES = (
    " If its embedding takes a column's codes, list that column in data.codes. It then arrives as whole numbers from "
    "0, in a float tensor, and the embedding needs a row for the largest."
)


def try_model(
    settings: OwnSettings, code: Code | None, search_path: list[str], samples: list[Sample], weights: bytes
) -> tuple[tuple[Trial, ...], Code | None, str]:
    """Return a trial for each sample, the code as workers will get it, and its hash."""
    torch.set_num_threads(1)
    with FlopCounterMode(display=False):  # its first use imports much, which a user's modules must not shadow
        torch.ones(1, 1) @ torch.ones(1, 1)
    sys.dont_write_bytecode = True
    sys.pycache_prefix = str(Path.cwd())  # cached bytecode misses an edit of the same size in the same second
    torch.manual_seed(0)
    sys.path[:0] = search_path
    with _explained(settings, "can't be built", (Exception, SystemExit)):
        return _try(settings, code, samples, weights)


def _try(
    settings: OwnSettings, code: Code | None, samples: list[Sample], weights: bytes
) -> tuple[tuple[Trial, ...], Code | None, str]:
    if isinstance(settings, Backbone):
        embedding = Embedding(settings, weights, "cpu")
        return tuple(_embed(settings, embedding, each.shapes) for each in samples), None, ""
    if code is None:
        return tuple(_classify(settings, None, each) for each in samples), None, ""

    assert isinstance(settings, PythonModel)
    modules = []
    for target, function in zip((code.target, code.loop), settings.functions.values(), strict=False):
        if isinstance(target, str):
            modules.append(module := target.partition(":")[0])
            place = function.rpartition(":")[0]
            if place.endswith(".py") and (module.partition(".")[0] in sys.modules or "." in Path(place).stem):
                raise InputError(
                    f"Python can't import {place} as {module!r}, a name that is taken or has a dot. Rename it."
                )
    watcher = Watcher()
    with watching({}) as reads:
        trials = tuple((_classify if settings.factory else _fit)(settings, code, each) for each in samples)
        for each in samples if code.loop else ():
            _train(settings, code, each)
    code, digest = watcher.collect(code, modules, reads)
    code, corrections = _rebuild(settings, code, samples) if settings.factory else (_as_it_can_be_imported(code), set())
    # Numbers that are stored for such a model under the plain key are wrong, and must never be served.
    return trials, code, digest + "".join(sorted(corrections))


def _fit(settings: PythonModel, code: Code, sample: Sample) -> Trial:
    """Try a `fit(x, y)` that makes its own model."""
    x, outputs = sample.x.astype(np.float64), sample.shapes[1]
    with _explained(settings, f"fails as fit(x, y) on {len(x)} rows"):
        predict(fitted(code.factory(), x.copy(), sample.y, seed=0), x, np.arange(outputs) if outputs > 1 else None)
    return Trial(sample.shapes, None, 0, x[0].size, False)


def _train(settings: PythonModel, code: Code, sample: Sample) -> None:
    """Try a `fit(model, x, y)` that trains the factory's module."""
    x, y = torch.tensor(sample.x), torch.tensor(sample.y)
    with _explained(settings, f"can't be trained by {settings.fit}, called as fit(model, x, y) on {len(x)} rows"):
        train_by_loop(network(settings, code, sample.shapes, None), code, x, y if sample.shapes[1] > 1 else y.float())


def _as_it_can_be_imported(code: Code) -> Code:
    kept = code.keeping_its_modules()
    try:
        with code.imported():
            code.factory()
    except Exception:  # it registers something with a library, which refuses a second time
        return kept
    return code


def _embed(settings: Backbone, embedding: Embedding, shapes: Shapes) -> Trial:
    failing = f"fails on an image of the shape {shapes[0]}"
    with _explained(settings, failing, (RuntimeError, AssertionError)), FlopCounterMode(display=False) as counter:
        features = embedding(torch.rand(1, *shapes[0]))
    return Trial(shapes, None, features.shape[1], counter.get_total_flops() // 2, False, jump="the frozen backbone")


def _classify(settings: PythonModel | Torchvision, code: Code | None, sample: Sample) -> Trial:
    shapes, rows = sample.shapes, torch.tensor(sample.x if code else sample.x[: 2 * ROWS])
    model = network(settings, code, shapes, None)
    if code:
        check_fresh(_name(settings), model, network(settings, code, shapes, None))
    looks_up = any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in model.modules())
    remedy = _ABOUT_CODES * (looks_up and rows.ndim == 2)
    with _explained(settings, f"fails on a trial batch of inputs of the shape {shapes[0]}", remedy=remedy):
        trial = examine(_name(settings), model, shapes, rows)
    mixing, jump = privacy_traits(
        lambda: network(settings, code, shapes, None), rows[:ROWS], rows[ROWS : 2 * ROWS], trial.multiplications
    )
    return replace(trial, mixing=mixing, jump=jump)


def _name(settings: OwnSettings) -> str:
    return settings.name if isinstance(settings, PythonModel) else settings.architecture


@contextmanager
def _explained(settings: OwnSettings, what: str, caught: Any = Exception, remedy: str = "") -> Iterator[None]:
    """Turn the model's own errors, of the classes `caught`, into one that says what it was doing."""
    try:
        yield
    except InputError:
        raise
    except caught as error:
        advice = "" if isinstance(settings, PythonModel) else ". It may need another model.image_size"
        raise InputError(f"{_name(settings)} {what}: {described(error)}{advice}.{remedy}") from None


def _rebuild(settings: PythonModel, code: Code, samples: list[Sample]) -> tuple[Code, set[str]]:
    """Return the code as workers must import it, and those of its traits that belong in its key."""
    kept, code, corrections = code.keeping_its_modules(), _as_it_can_be_imported(code), set()
    for sample in samples:
        if _passes_state_on(settings, kept, sample):
            corrections.add("globals")
        if _passes_state_on(settings, code, sample):
            raise InputError(
                f"{settings.factory} keeps state from one call to the next that leakgrid can't clear, so each repeat "
                "would depend on those before it. Keep all state inside the module that it returns."
            )
        corrections |= _store_and_load(settings, code, sample)
    return code, corrections


def _store_and_load(settings: PythonModel, code: Code, sample: Sample) -> set[str]:
    with code.imported():
        model, x = _build(settings, code, sample)
        before_training = unsaved_buffers(model)
        take_two_steps(settings.name, model, x, sample.shapes[1])
        state = stored_state(model, before_training)
        traits = {"buffers": state.keys() != model.state_dict().keys(), "modes": _has_its_own_switch(model)}
        expected = _outputs(model, x)
    with code.imported():
        model, x = _build(settings, code, sample)
        load_state(model, state)
        check_reloaded(expected, _outputs(model, x))
    return {trait for trait, is_present in traits.items() if is_present}


def _build(settings: PythonModel, code: Code, sample: Sample) -> tuple[Wrapped, Tensor]:
    with seeded(0):
        return network(settings, code, sample.shapes, None), torch.tensor(sample.x[:ROWS])


def _outputs(model: Wrapped, x: Tensor) -> Array:
    return outputs_twice(lambda: model.eval()(x).detach().numpy())


def _has_its_own_switch(model: Wrapped) -> bool:
    """Whether `eval()` changes more than each layer's `training`."""
    for module in model.modules():
        module.training = False
    return hidden_state(model) != hidden_state(model.eval())


def _passes_state_on(settings: PythonModel, code: Code, sample: Sample) -> bool:
    if _first_outputs(settings, code, sample) == _first_outputs(settings, code, sample):
        return False
    # Unseeded noise would differ too. Unlike state, it also differs in an exact copy of this process.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as copy:
        return copy.submit(_first_outputs, settings, code, sample).result() == _first_outputs(settings, code, sample)


def _first_outputs(settings: PythonModel, code: Code, sample: Sample) -> bytes:
    with code.imported(), seeded(0), torch.no_grad():
        model, x = _build(settings, code, sample)
        return torch.cat([model(x), model(x)]).numpy().tobytes()
