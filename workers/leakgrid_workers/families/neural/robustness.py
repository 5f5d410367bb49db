"""How a finished torch model stands up to attack."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.base.seeds import Stream
from leakgrid_workers.descent.adversary import Attacker, InTurn, Sparring
from leakgrid_workers.descent.resident import Resident, map_together
from leakgrid_workers.families.common import Extras
from leakgrid_workers.families.family import Work
from leakgrid_workers.networks.built_in import Folded, can_fold
from leakgrid_workers.networks.runtime import room_on
from leakgrid_workers.settings.train import FGSM, pgd
from leakgrid_workers.signals import Scoring, predictions

COLLAPSE_ROWS = 500


def resident(work: Work) -> Resident:
    model = work.recipe.model
    # A stack of mlps is checked at the usual size, and nobody knows how much memory a user's own module takes.
    room = room_on(torch.device(work.device)) if model.prefers_bf16 else 1
    return Resident(work.rows[0], work.device, room * model.scoring_batch(work.recipe.data))


def attack(
    model: nn.Module, data: Sequence[Resident], works: Sequence[Work], logits: Sequence[Array], scoring: Scoring
) -> list[Extras]:
    """Attack one model, or a stack of several. Each has its own rows, work and clean logits."""
    recipe, n = works[0].recipe, data[0].n
    per_side = min(len(data[0].y) - n, n)
    is_mixed = recipe.descent and recipe.descent.is_mixed and can_fold(model)
    guide = Sparring(model, is_mixed=True) if is_mixed else None
    model = Folded(model) if can_fold(model) else model
    labels = [work.rows[0].y for work in works]
    clean, has_classes = _predictions(logits, labels), bool(recipe.data.labels)
    assert scoring.pgd_steps is not None
    adversary = pgd(scoring.pgd_steps, norm=scoring.norm)

    def attacker(epsilon: float) -> Attacker:
        starts = InTurn([work.recipe.generator(Stream.AUDIT_ADVERSARY, work.first) for work in works])
        return Attacker(adversary, epsilon, recipe.data.is_pixels, starts, recipe.data.movable())

    def assess(by: Attacker, chosen: slice) -> tuple[Array, Array]:
        """Whether each row is right as it is and throughout the attack, and its lowest φ."""
        margins = clean["margin"][:, chosen]
        correct = clean["correct"][:, chosen] if has_classes else np.ones_like(margins)
        if not by.epsilon:
            return correct, margins
        found = map_together(data, model, lambda x, y: by.assess(model, x, y, guide), chosen)
        return correct * found[..., 0], np.minimum(margins, found[..., 1])

    audit, members, diagnostics = attacker(scoring.epsilon), {}, {}
    correct, margins = assess(audit, slice(n, None))
    others = {"adversarial_margin": margins} | ({"robust_correct": correct} if has_classes else {})
    if scoring.attack_members or scoring.margins_only:
        # A target's audited members are its first, and a reference's its last.
        audited = slice(n - per_side, n) if scoring.margins_only else slice(per_side)
        members["adversarial_margin"] = np.full((len(works), n), np.nan)
        members["adversarial_margin"][:, audited] = assess(audit, audited)[1]
    if recipe.adversary and has_classes and not scoring.margins_only:
        # Catastrophic overfitting shows on the members, and at the radius trained for.
        some, thorough = slice(min(n - data[0].planted, COLLAPSE_ROWS)), attacker(recipe.epsilon)
        one_step = replace(thorough, adversary=FGSM.model_copy(update={"norm": scoring.norm}))
        stepped = map_together(data, model, lambda x, y: model(one_step.perturb(model, x, y)), some)
        diagnostics["train_fgsm_accuracy"] = _predictions(list(stepped), [y[some] for y in labels])["correct"]
        diagnostics["train_pgd_accuracy"] = assess(thorough, some)[0]
    return [
        Extras(
            {name: values[index] for name, values in members.items()},
            {name: values[index] for name, values in others.items()},
            {name: float(values[index].mean()) for name, values in diagnostics.items()},
        )
        for index in range(len(works))
    ]


def _predictions(logits: Sequence[Array], labels: Sequence[Array]) -> Arrays:
    each = [predictions(*model) for model in zip(logits, labels, strict=True)]
    return {name: np.stack([model[name] for model in each]) for name in each[0]}
