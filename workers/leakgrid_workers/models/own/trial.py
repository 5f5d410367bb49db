"""A trial batch through a model, before any sweep starts. It runs in a process of its own, on random inputs."""

import pickle
import sys
import traceback
from dataclasses import replace
from importlib import util
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from leakgrid_workers.errors import InputError
from leakgrid_workers.models.own.building import Embedding, Wrapped, network
from leakgrid_workers.models.own.code import Code
from leakgrid_workers.models.own.collecting import Watcher
from leakgrid_workers.models.own.config import Backbone, OwnSettings, Problem, PythonModel, Trial

_ROWS = 7


def main(request: Path) -> None:
    """The answer replaces the request: the trials, the code and its hash, or else what is wrong."""
    settings, target, search_path, problems, weights = pickle.loads(request.read_bytes())
    torch.set_num_threads(1)
    with FlopCounterMode(display=False):  # its first use imports much, which a user's modules must not shadow
        torch.ones(1, 1) @ torch.ones(1, 1)
    sys.dont_write_bytecode = True
    sys.pycache_prefix = str(request.parent)  # cached bytecode misses an edit of the same size in the same second
    sys.path[:0] = search_path
    try:
        answer: object = _try(settings, target, problems, weights)
    except InputError as error:
        answer = str(error)
    except (Exception, SystemExit) as error:
        answer = _explain(settings, error, "can't be built")
    request.write_bytes(pickle.dumps(answer))


def _try(
    settings: OwnSettings, target: str | bytes | None, problems: list[Problem], weights: bytes
) -> tuple[tuple[Trial, ...], Code | None, str]:
    if isinstance(settings, Backbone):
        embedding = Embedding(settings, weights, "cpu")
        return tuple(_embed(settings, embedding, problem) for problem in problems), None, ""
    if target is None:
        return tuple(_classify(settings, network(settings, None, each, None), each) for each in problems), None, ""

    assert isinstance(settings, PythonModel)
    module, place = target.partition(":")[0] if isinstance(target, str) else None, settings.factory.rpartition(":")[0]
    if module and place.endswith(".py") and (module in sys.modules or not util.find_spec(module)):
        raise InputError(
            f"Python can't import {place} as {module!r}, a name that is taken or has a dot. Rename the file."
        )
    watcher, code = Watcher(), Code(target)
    trials = tuple(_classify(settings, network(settings, code, each, None), each) for each in problems)
    sources, digest = watcher.collect(module)
    return trials, replace(code, sources=sources), digest


def _embed(settings: Backbone, embedding: Embedding, problem: Problem) -> Trial:
    try:
        with FlopCounterMode(display=False) as counter:
            features = embedding(torch.rand(1, *problem[0]))
    except (RuntimeError, AssertionError) as error:
        raise InputError(_explain(settings, error, f"fails on an image of the shape {problem[0]}")) from None
    return Trial(problem, None, features.shape[1], counter.get_total_flops() // 2, False)


def _classify(settings: OwnSettings, model: Wrapped, problem: Problem) -> Trial:
    shape, classes = problem
    x, name = torch.rand(_ROWS, *shape, generator=torch.Generator().manual_seed(0)).requires_grad_(), _name(settings)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(f"{name} gives a model with no weights to train.")
    outputs: list[tuple[str, Tensor, Tensor]] = []
    try:
        _check(name, model(x), classes).sum().backward()
        for path, layer in model.inner.named_modules():
            if type(layer) in (nn.Linear, nn.LazyLinear):
                layer.register_forward_hook(
                    lambda _, inputs, output, path=path: outputs.append((path, inputs[0], output))
                )
        with FlopCounterMode(display=False) as counter:
            logits = _check(name, model.eval()(x), classes)
        gradient = torch.autograd.grad(logits[:, 0].sum(), x, allow_unused=True)[0]
        again = model(x)
    except InputError:
        raise
    except Exception as error:
        raise InputError(_explain(settings, error, f"fails on a trial batch of the shape {tuple(x.shape)}")) from None
    if gradient is None:
        raise InputError(
            f"{name} passes no gradient to its input, so attacks would find nothing. Remove any detach or no_grad."
        )
    if (logits >= 0).all() and torch.allclose(logits.sum(1), torch.ones(_ROWS), atol=1e-4):
        raise InputError(f"{name} gives probabilities, and the loss needs logits. Remove the last softmax.")
    head, inputs, output = outputs[-1] if outputs else ("", x, x[:0])
    is_head = output.shape == again.shape and torch.allclose(output.log_softmax(1), again.log_softmax(1), atol=1e-5)
    return Trial(
        problem,
        head if is_head else None,
        inputs.shape[1] * is_head,
        counter.get_total_flops() // (2 * _ROWS),
        not torch.equal(logits, again),
    )


def _check(name: str, logits: object, classes: int) -> Tensor:
    if not isinstance(logits, Tensor) or logits.shape != (_ROWS, classes):
        found = f"the shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise InputError(
            f"{name} gives {found} for {_ROWS} rows. "
            f"It must give a logit for each class, in the shape ({_ROWS}, {classes})."
        )
    if not logits.isfinite().all():
        raise InputError(f"{name} gives NaN or infinite logits before any training.")
    return logits


def _name(settings: OwnSettings) -> str:
    return settings.factory if isinstance(settings, PythonModel) else settings.architecture


def _explain(settings: OwnSettings, error: BaseException, what: str) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        each
        for each in frames
        if not {"torch", "torchvision", "leakgrid_workers", "importlib"} & set(Path(each.filename).parts)
    ]
    own = [each for each in own if not each.filename.startswith("<frozen")]
    place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    advice = "" if isinstance(settings, PythonModel) else ". It may need another model.image_size"
    return f"{_name(settings)} {what}: {type(error).__name__}: {str(error)[:500]}{place}{advice}."


if __name__ == "__main__":
    main(Path(sys.argv[1]))
