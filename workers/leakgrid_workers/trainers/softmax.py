"""Softmax regression: solved to optimality, and from there trained against the adversary if there is one."""

import numpy as np
import torch
from torch import nn

from leakgrid_workers.arrays import Array, Arrays
from leakgrid_workers.fisher.kinds import fil_obstacle
from leakgrid_workers.fisher.kronecker import kronecker_eta
from leakgrid_workers.fisher.softmax import softmax_eta, with_constant
from leakgrid_workers.models.config import Logistic
from leakgrid_workers.models.softmax import fit_softmax
from leakgrid_workers.signals import Scoring, Signals
from leakgrid_workers.trainers.common import Findings, Trained, Work, classifier_signals
from leakgrid_workers.trainers.robustness import attack
from leakgrid_workers.training.loop import fit, training_attacker
from leakgrid_workers.training.resident import Resident


def train(work: Work) -> Trained:
    (rows,), recipe = work.rows, work.recipe
    members = slice(recipe.n)
    w = fit_softmax(_columns(work)[members], rows.y[members], recipe.data.num_classes, _config(work).l2)
    if recipe.descent is None:
        return Trained({"w": w})
    model = _module(work, w)
    curves = fit(model, Resident(rows, work.device), recipe, work.first)
    w = np.column_stack([parameter.detach().cpu().numpy() for parameter in model.parameters()])
    return Trained({"w": w.astype(np.float64)}, curves)


def score(work: Work, weights: Arrays, scoring: Scoring | None) -> Signals:
    (rows,), recipe, w = work.rows, work.recipe, weights["w"]
    logits = _columns(work) @ w.T
    if scoring is None:
        return classifier_signals(rows, logits)
    model, data, members = _module(work, w), Resident(rows, work.device), slice(recipe.n)
    attacked, fil = attack(model, data, work, logits, scoring), {}
    if not fil_obstacle(recipe, scoring):
        x = rows.flat()[members]
        if attacker := training_attacker(recipe, work.first):
            # A proxy: the formula at the examples that the model was trained on, with their shifts held fixed.
            x = data.map(model, lambda x, y: attacker.perturb(model, x, y).flatten(1), members).astype(float)
        eta = (kronecker_eta if scoring.kronecker else softmax_eta)(x, rows.y[members], w, _config(work).l2)
        fil = {"fil": eta, "fil_features": eta}
    return classifier_signals(rows, logits, attacked, Findings(fil))


def _config(work: Work) -> Logistic:
    assert isinstance(work.recipe.model, Logistic)
    return work.recipe.model


def _columns(work: Work) -> Array:
    flat = work.rows[0].flat()
    return with_constant(flat) if _config(work).intercept else flat


def _module(work: Work, w: Array) -> nn.Module:
    config, d = _config(work), work.recipe.model.feature_count(work.recipe.data)
    layer = nn.Linear(d, len(w), bias=config.intercept, device="meta")
    state = {"weight": w[:, :d], "bias": w[:, -1]} if config.intercept else {"weight": w}
    layer.load_state_dict({name: torch.tensor(state[name], dtype=torch.float32) for name in state}, assign=True)
    return nn.Sequential(nn.Flatten(), layer).to(work.device)
