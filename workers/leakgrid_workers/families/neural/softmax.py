"""Softmax regression: solved to optimality, and from there trained against any adversary. DP-SGD starts from zero.

Its inputs are the rows themselves, or a frozen backbone's features of them.
"""

from collections.abc import Generator
from dataclasses import replace

import numpy as np
from torch import nn

from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.base.seeds import Stream
from leakgrid_workers.base.updates import Update
from leakgrid_workers.descent.loop import fit
from leakgrid_workers.descent.resident import Resident
from leakgrid_workers.descent.steps import training_attacker
from leakgrid_workers.families import convex
from leakgrid_workers.families.common import Extras, accounted_fil, linear_module, output_signals, split_off_account
from leakgrid_workers.families.family import Trained, Work
from leakgrid_workers.families.neural.network import seeded_for
from leakgrid_workers.families.neural.robustness import attack, resident
from leakgrid_workers.fisher.kronecker import kronecker_eta
from leakgrid_workers.fisher.softmax import softmax_eta
from leakgrid_workers.networks.own.modules import Embedded, Embedding
from leakgrid_workers.settings.own_models import Backbone, FrozenBackbone
from leakgrid_workers.signals import Scoring, Signals
from leakgrid_workers.solvers.placement import on_device

_LAST_BACKBONE: dict[tuple[str, str], Embedding] = {}


def train(work: Work) -> Generator[Update, None, Trained]:
    recipe = work.recipe
    if recipe.privacy:  # the minimiser is not private, so it can't be the start
        w = np.zeros((recipe.data.num_classes, recipe.model.feature_count(recipe.data) + convex.config(work).intercept))
    elif recipe.descent:
        w = convex.train(_on_features(work)).weights["w"]
    else:
        return convex.train(_on_features(work))
    model = _module(work, w)
    with seeded_for(work, Stream.INSIDE_THE_MODEL):
        recorded = yield from fit(model, resident(work), recipe, work.first, work.checkpointing)
    curves, account = split_off_account(recorded)
    w = np.column_stack([parameter.detach().cpu().numpy() for parameter in model.parameters()])
    return Trained({"w": w.astype(np.float64)} | account, curves)


def score(work: Work, weights: Arrays, scoring: Scoring | None) -> Signals:
    (rows,), recipe = work.rows, work.recipe
    sigma, work = work.release.noise_std, _with_noise_of_a_row(work)
    data, linear = resident(work), _on_features(work)
    if scoring is None or scoring.margins_only or work.family.has_exact_fil(recipe, bool(scoring.kronecker)):
        released, found = convex.release(linear, weights, scoring)
    else:
        released, found = _release_with_eta_alone(work, linear, weights["w"], data, scoring)
    logits = convex.columns(linear) @ released.T
    if scoring is None:
        return output_signals(rows, logits)
    found.diagnostics.update({"noise_std": sigma} if sigma else {})
    (attacked,) = attack(_module(work, released), [data], [work], [logits], scoring)
    return output_signals(
        rows, logits, attacked, found, accounted_fil(recipe.data, rows, split_off_account(weights)[1])
    )


def _with_noise_of_a_row(work: Work) -> Work:
    """A two-class model's weights are the difference of its two rows here, so each row takes half of the variance."""
    recipe, sigma = work.recipe, work.release.noise_std
    if not sigma or recipe.model.family(recipe.data) != "binary":
        return work
    return replace(work, release=work.release.model_copy(update={"noise_std": sigma / np.sqrt(2)}))


def _release_with_eta_alone(
    work: Work, linear: Work, w: Array, data: Resident, scoring: Scoring
) -> tuple[Array, Extras]:
    (rows,), recipe, sigma = work.rows, work.recipe, work.release.noise_std
    members, found = slice(recipe.n), Extras()
    if not (recipe.privacy or work.family.fil_obstacle(recipe, scoring)):
        x, model = linear.rows[0].flat()[members], _module(work, w)
        if attacker := training_attacker(recipe, recipe.generator(Stream.TRAINING_ADVERSARY, work.first)):
            # A proxy: the formula at the examples that the model was trained on, with their shifts held fixed.
            x = data.map(model, lambda x, y: model[0](attacker.perturb(model, x, y)), members).astype(float)
        formula = kronecker_eta if scoring.kronecker else softmax_eta
        eta = formula(on_device(x, work.device), rows.y[members], w, convex.config(work).l2) / (sigma or 1)
        found.members.update(fil=eta, fil_features=eta)
    return work.noisy({"w": w}, sigma)["w"], found


def noisy(work: Work, weights: Arrays) -> Arrays:
    return convex.noisy(_on_features(_with_noise_of_a_row(work)), weights)


def rebuild(work: Work, weights: Arrays) -> nn.Module:
    return _module(work, weights["w"]).eval()


def _module(work: Work, w: Array) -> nn.Sequential:
    return nn.Sequential(_features(work), linear_module(w, convex.config(work).intercept)[1]).to(work.device)


def _features(work: Work) -> nn.Module:
    if not isinstance(model := work.recipe.model, FrozenBackbone):
        return nn.Flatten()
    key = model.identity, work.device
    if key not in _LAST_BACKBONE:
        assert isinstance(model.settings, Backbone)
        _LAST_BACKBONE.clear()
        _LAST_BACKBONE[key] = Embedding(model.settings, work.attachment, work.device)
    return Embedded(_LAST_BACKBONE[key])


def _on_features(work: Work) -> Work:
    """With the rows that the linear layer sees."""
    if not isinstance(work.recipe.model, FrozenBackbone):
        return work
    return replace(work, rows=[replace(work.rows[0], stored=resident(work).logits(_features(work)), peak=1)])
