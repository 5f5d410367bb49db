"""Neural networks."""

import torch

from leakgrid_workers.arrays import Arrays
from leakgrid_workers.fisher.kinds import fil_obstacle
from leakgrid_workers.fisher.kronecker import kronecker_eta
from leakgrid_workers.fisher.softmax import head_eta, softmax_eta
from leakgrid_workers.models.networks import Classifier, build
from leakgrid_workers.seeding import Stream
from leakgrid_workers.signals import Scoring, Signals
from leakgrid_workers.trainers.common import Findings, Trained, Work, classifier_signals
from leakgrid_workers.trainers.robustness import attack
from leakgrid_workers.training.loop import fit
from leakgrid_workers.training.resident import Resident


def train(work: Work) -> Trained:
    model = initial_model(work)
    curves = fit(model, Resident(work.rows[0], work.device), work.recipe, work.first)
    return Trained({name: tensor.cpu().numpy() for name, tensor in model.state_dict().items()}, curves)


def score(work: Work, weights: Arrays, scoring: Scoring | None) -> Signals:
    (rows,), recipe, sigma = work.rows, work.recipe, work.release.noise_std
    model, data = initial_model(work), Resident(rows, work.device)
    # BatchNorm's statistics get no noise, which could make a variance negative.
    noisy = work.noisy({name: weights[name] for name, _ in model.named_parameters()}, sigma)
    logits = data.logits(_load(model, weights | noisy))
    if scoring is None:
        return classifier_signals(rows, logits)
    attacked, fil = attack(model, data, work, logits, scoring), {}
    if not fil_obstacle(recipe, scoring):
        assert scoring.head_l2 is not None
        features = data.map(_load(model, weights), lambda x, y: model.features(x), slice(recipe.n))
        formula = kronecker_eta if scoring.kronecker else softmax_eta
        eta = head_eta(features, rows.y[: recipe.n], recipe.data.num_classes, scoring.head_l2, formula) / (sigma or 1)
        fil = {"fil": eta, "fil_features": eta}
    return classifier_signals(rows, logits, attacked, Findings(fil, diagnostics={"noise_std": sigma} if sigma else {}))


def _load(model: Classifier, weights: Arrays) -> Classifier:
    model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return model


def initial_model(work: Work) -> Classifier:
    """Initialised on the host, so that every device and every method starts from the same weights."""
    seed = int(work.recipe.generator(Stream.INITIAL_WEIGHTS, work.first).integers(2**63))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = build(work.recipe.model, work.recipe.data)
    return model.to(work.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
