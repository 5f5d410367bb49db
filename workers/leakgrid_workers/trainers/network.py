"""Neural networks."""

import numpy as np
import torch
from torch import nn

from leakgrid_workers.arrays import Array, Arrays
from leakgrid_workers.data.config import Images
from leakgrid_workers.fisher.kinds import fil_obstacle
from leakgrid_workers.fisher.softmax import head_eta
from leakgrid_workers.models.networks import Classifier, build
from leakgrid_workers.seeding import Stream
from leakgrid_workers.signals import Scoring, Signals
from leakgrid_workers.trainers.common import Trained, Work, check_logits, classifier_signals, top_class_credit
from leakgrid_workers.training.adversary import Attacker
from leakgrid_workers.training.config import pgd
from leakgrid_workers.training.loop import fit
from leakgrid_workers.training.resident import Resident


def train(work: Work) -> Trained:
    model = initial_model(work)
    curves = fit(model, Resident(work.rows[0], work.device), work.recipe, work.first)
    return Trained({name: tensor.cpu().numpy() for name, tensor in model.state_dict().items()}, curves)


def score(work: Work, weights: Arrays, scoring: Scoring) -> Signals:
    (rows,), recipe = work.rows, work.recipe
    model, data = initial_model(work), Resident(rows, work.device)
    model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    logits = check_logits(data.map(model, lambda x, y: model(x), slice(None)))
    fil = {}
    if not fil_obstacle(recipe):
        assert scoring.head_l2 is not None
        features = data.map(model, lambda x, y: model.features(x), slice(recipe.n))
        eta = head_eta(features, rows.y[: recipe.n], recipe.data.num_classes, scoring.head_l2)
        fil = {"fil": eta, "fil_features": eta}
    return classifier_signals(rows, logits, robust_correct(model, data, work, logits, scoring), fil)


def initial_model(work: Work) -> Classifier:
    """Initialised on the host, so that every device and every method starts from the same weights."""
    seed = int(work.recipe.generator(Stream.INITIAL_WEIGHTS, work.first).integers(2**63))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = build(work.recipe.model, work.recipe.data)
    return model.to(work.device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def robust_correct(model: nn.Module, data: Resident, work: Work, logits: Array, scoring: Scoring) -> Array:
    """For each non-member: is it classified correctly as it is, and at every point that PGD visits?"""
    others = slice(data.n, None)
    clean = top_class_credit(logits[others], work.rows[0].y[others])
    if not scoring.epsilon:
        return clean
    assert scoring.pgd_steps is not None
    rng = work.recipe.generator(Stream.AUDIT_ADVERSARY, work.first)
    attacker = Attacker(pgd(scoring.pgd_steps), scoring.epsilon, isinstance(work.recipe.data, Images), rng)
    survived = data.map(model, lambda x, y: attacker.survives(model, x, y), others)
    return np.where(survived, clean, np.float32(0))
