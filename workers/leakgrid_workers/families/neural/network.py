"""Neural networks."""

from collections.abc import Generator
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import nn

from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.generators import seeded
from leakgrid_workers.base.seeds import Stream
from leakgrid_workers.base.updates import Update
from leakgrid_workers.descent.loop import fit
from leakgrid_workers.descent.resident import Resident, target_scale
from leakgrid_workers.families.common import Extras, accounted_fil, output_signals, split_off_account
from leakgrid_workers.families.family import Trained, Work
from leakgrid_workers.families.neural.robustness import attack, resident
from leakgrid_workers.fisher.proxy import proxy_eta
from leakgrid_workers.networks.built_in import Classifier, Rescale, build
from leakgrid_workers.networks.own.modules import Wrapped, network, train_by_loop
from leakgrid_workers.networks.runtime import placed
from leakgrid_workers.networks.state import check_reloaded, load_state, outputs_twice, stored_state, unsaved_buffers
from leakgrid_workers.outputs.modules import in_full_precision, use_full_precision
from leakgrid_workers.outputs.views import other_views
from leakgrid_workers.outputs.ways import Call
from leakgrid_workers.settings.own_models import Backbone, OwnNetwork
from leakgrid_workers.signals import AUGMENTED, Scoring, Signals, predictions
from leakgrid_workers.solvers.placement import on_device

_CHECKED_ROWS = 500


def train(work: Work) -> Generator[Update, None, Trained]:
    """Train the model, and check that what is stored of it gives its outputs. Scoring has only what is stored."""
    data = resident(work)

    def outputs_of(model: Classifier | Wrapped) -> Array:
        return outputs_twice(lambda: data.map(model, lambda x, y: model(x), slice(_CHECKED_ROWS)), work.device)

    with work.recipe.model.imported(), seeded_for(work, Stream.INSIDE_THE_MODEL):
        model = initial_model(work)
        before_training = unsaved_buffers(model)
        curves, account = split_off_account((yield from _fit(model, data, work)))
        weights, expected = stored_state(model, before_training), outputs_of(model)
    with work.recipe.model.imported():
        load_state(reloaded := initial_model(work), weights)
        check_reloaded(expected, outputs_of(reloaded))
    return Trained(weights | account, curves)


def _fit(model: Classifier | Wrapped, data: Resident, work: Work) -> Generator[Update, None, Arrays]:
    config = work.recipe.model
    if work.recipe.descent:
        return (yield from fit(model, data, work.recipe, work.first, work.checkpointing, work.is_target))
    assert isinstance(config, OwnNetwork)
    assert isinstance(model, Wrapped)
    assert config.code is not None
    train_by_loop(model, config.code, data.inputs(data.stored[: data.n]).contiguous(), data.y[: data.n].clone())
    use_full_precision()
    return {}


def rebuild(work: Work, weights: Arrays) -> nn.Module:
    with work.recipe.model.imported(), in_full_precision():  # this runs in the user's process
        load_state(model := initial_model(work), split_off_account(weights)[0])
    is_as_written = isinstance(model, Wrapped) and isinstance(model.prepare, nn.Identity) and work.recipe.data.labels
    return (model.get_submodule("inner") if is_as_written else model).eval()


def noisy(work: Work, weights: Arrays) -> Arrays:
    with work.recipe.model.imported(), in_full_precision():
        fresh = stored_state(model := initial_model(work), {})
        _load_with_noise(model, work, split_off_account(weights)[0])
    buffers = {name for name, _ in model.named_buffers(remove_duplicate=False)} & weights.keys()
    has_fitted_buffers = any(not np.array_equal(weights[name].ravel(), fresh[name].ravel()) for name in buffers)
    if not work.recipe.privacy and (has_fitted_buffers or (work.recipe.descent and not work.recipe.data.labels)):
        raise InputError(
            "This network keeps statistics of its training rows that get no noise, such as BatchNorm's or a numeric "
            "target's mean, so it is not safe to release. Use the method dp_sgd, or a linear model."
        )
    state = {name: each.detach().cpu().numpy() for name, each in model.named_parameters(remove_duplicate=False)}
    return weights | {name: state[name] for name in state.keys() & weights.keys()}


def _load_with_noise(model: Classifier | Wrapped, work: Work, weights: Arrays) -> None:
    # BatchNorm's statistics get no noise, which could make a variance negative.
    values = work.noisy({name: weights[name] for name, _ in model.named_parameters()}, work.release.noise_std)
    # By parameter, since loading a state would put the clean weights back through any second name of a shared one.
    load_state(model, weights)
    for name, parameter in model.named_parameters():
        parameter.data.copy_(torch.tensor(values[name]).reshape(parameter.shape))


def score(work: Work, weights: Arrays, scoring: Scoring | None) -> Signals:
    weights, account = split_off_account(weights)
    with work.recipe.model.imported(), seeded_for(work, Stream.INSIDE_THE_MODEL):
        model, data = initial_model(work), resident(work)
        _load_with_noise(model, work, weights)
        logits = data.logits(model)
        if scoring is None:
            return output_signals(work.rows[0], logits)
        (attacked,) = attack(model, [data], [work], [logits], scoring) if scoring.pgd_steps else (Extras(),)
        viewed = _of_views(model, data, work, logits) if scoring.views else Extras()
        load_state(model, weights)  # FIL is of the weights before the noise
        fil = head_fil(model, data, work, scoring), accounted_fil(work.recipe.data, work.rows[0], account)
        return output_signals(work.rows[0], logits, attacked, viewed, *fil)


def _of_views(model: Classifier | Wrapped, data: Resident, work: Work, logits: Array) -> Extras:
    def logits_of(view: Call) -> Array:
        return data.map(model, lambda x, y: model(view(x)), slice(None))

    each = [logits, *map(logits_of, other_views(work.recipe.data.mirrored))]
    loss = np.mean([predictions(one, work.rows[0].y)["loss"] for one in each], axis=0)
    return Extras({AUGMENTED: loss[: data.n]}, {AUGMENTED: loss[data.n :]})


def head_fil(model: Classifier | Wrapped, data: Resident, work: Work, scoring: Scoring) -> Extras:
    """Find the proxy FIL of the model's members, if it has any, from the inputs of its last layer."""
    (rows,), recipe, sigma = work.rows, work.recipe, work.release.noise_std
    found = Extras(diagnostics={"noise_std": sigma} if sigma else {})
    if scoring.head_l2 and not work.family.fil_obstacle(recipe, scoring):
        features = on_device(data.map(model, lambda x, y: model.features(x), slice(recipe.n)), work.device)
        eta = proxy_eta(features, rows.y[: recipe.n], recipe.data.num_classes, scoring.head_l2, bool(scoring.kronecker))
        eta = eta / (sigma or 1)
        found.members.update(fil=eta, fil_features=eta)
    return found


def initial_model(work: Work) -> Classifier | Wrapped:
    """Initialised on the host, so that every device and every method starts from the same weights."""
    config, data = work.recipe.model, work.recipe.data
    with seeded_for(work, Stream.INITIAL_WEIGHTS):
        if isinstance(config, OwnNetwork):
            assert not isinstance(config.settings, Backbone)
            trial = config.trial(data)
            model: Classifier | Wrapped = network(config.settings, config.code, trial.shapes, trial.head)
        else:
            model = build(config, data, bool(work.recipe.privacy)).to(memory_format=torch.channels_last)
    if not data.labels and work.recipe.descent:  # a user's own loop sees to the target's unit itself
        model.finish = Rescale(*target_scale(work.rows[0], work.recipe))
    use_full_precision()  # a user's code may have asked for less
    return placed(model, work.device)


def seeded_for(work: Work, stream: Stream) -> AbstractContextManager[None]:
    return seeded(int(work.recipe.generator(stream, work.first).integers(2**63)), work.device)
