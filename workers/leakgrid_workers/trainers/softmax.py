"""Softmax regression: solved to optimality, and from there trained against the adversary if there is one."""

import numpy as np
import torch
from torch import nn

from leakgrid_workers.arrays import Array, Arrays
from leakgrid_workers.fisher.kinds import fil_obstacle, whole_fits
from leakgrid_workers.fisher.kronecker import kronecker_eta
from leakgrid_workers.fisher.softmax import softmax_eta
from leakgrid_workers.signals import Scoring, Signals
from leakgrid_workers.trainers import convex
from leakgrid_workers.trainers.common import Findings, Trained, Work, classifier_signals
from leakgrid_workers.trainers.robustness import attack
from leakgrid_workers.training.loop import fit, training_attacker
from leakgrid_workers.training.resident import Resident


def train(work: Work) -> Trained:
    solved = convex.train(work)
    if work.recipe.descent is None:
        return solved
    model = _module(work, solved.weights["w"])
    curves = fit(model, Resident(work.rows[0], work.device), work.recipe, work.first)
    w = np.column_stack([parameter.detach().cpu().numpy() for parameter in model.parameters()])
    return Trained({"w": w.astype(np.float64)}, curves)


def score(work: Work, weights: Arrays, scoring: Scoring | None) -> Signals:
    (rows,), recipe = work.rows, work.recipe
    data = Resident(rows, work.device)
    if scoring is None or (recipe.is_solved and not scoring.kronecker and whole_fits(recipe)):
        released, found = convex.release(work, weights, scoring)
    else:
        released, found = _release_with_eta_alone(work, weights["w"], data, scoring)
    logits = convex.columns(work) @ released.T
    if scoring is None:
        return classifier_signals(rows, logits)
    return classifier_signals(rows, logits, attack(_module(work, released), data, work, logits, scoring), found)


def _release_with_eta_alone(work: Work, w: Array, data: Resident, scoring: Scoring) -> tuple[Array, Findings]:
    (rows,), recipe, sigma = work.rows, work.recipe, work.release.noise_std
    members, found = slice(recipe.n), Findings(diagnostics={"noise_std": sigma} if sigma else {})
    if not fil_obstacle(recipe, scoring):
        x, model = rows.flat()[members], _module(work, w)
        if attacker := training_attacker(recipe, work.first):
            # A proxy: the formula at the examples that the model was trained on, with their shifts held fixed.
            x = data.map(model, lambda x, y: attacker.perturb(model, x, y).flatten(1), members).astype(float)
        formula = kronecker_eta if scoring.kronecker else softmax_eta
        eta = formula(x, rows.y[members], w, convex.config(work).l2) / (sigma or 1)
        found.members.update(fil=eta, fil_features=eta)
    return work.noisy({"w": w}, sigma)["w"], found


def _module(work: Work, w: Array) -> nn.Module:
    config, d = convex.config(work), work.recipe.model.feature_count(work.recipe.data)
    layer = nn.Linear(d, len(w), bias=config.intercept, device="meta")
    state = {"weight": w[:, :d], "bias": w[:, -1]} if config.intercept else {"weight": w}
    layer.load_state_dict({name: torch.tensor(state[name], dtype=torch.float32) for name in state}, assign=True)
    return nn.Sequential(nn.Flatten(), layer).to(work.device)
