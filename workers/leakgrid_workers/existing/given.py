"""References that the user has trained already, as models or as their predictions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leakgrid_workers.audit.one_model import can_be_attacked, fewest_a_side
from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.existing.in_memory import NO_ORDER, Handed, blaming
from leakgrid_workers.existing.references import check_count, signals_of, wild_test_rows
from leakgrid_workers.existing.scored import Scored, check_class_order, refuse_classes, rounding, saturation
from leakgrid_workers.outputs.calls import askable, predict
from leakgrid_workers.outputs.containers import as_numpy, has_rows
from leakgrid_workers.outputs.several import Several, stacked
from leakgrid_workers.outputs.values import OnlyLabels, Outputs
from leakgrid_workers.outputs.views import augmented_loss

_ON_SPLITS = "Train each on a random part of the training and test rows together, as `leakgrid splits` chooses them."
_RUINED_FROM = 1.1
_LEAST_LEANING = 0.05


@dataclass(frozen=True)
class Reference:
    """Its arrays have the audited rows, in the order of the model's own."""

    name: str
    outputs: Outputs
    trained_on: Array
    augmented_loss: Array | None = None


def gathered(scored: Scored, references: Iterable[Reference]) -> tuple[Scored, Arrays]:
    """Return the scores with any new doubts, and the references' signals, each indexed [reference, example]."""
    each, cautions = [], dict(scored.cautions)
    as_coarse = rounding(scored.outputs, scored.y, scored.member)  # as a forest's votes are
    for reference in references:
        _check(scored, reference)
        doubts = saturation(reference.outputs, scored.y)
        doubts |= {} if as_coarse else rounding(reference.outputs, scored.y, scored.member)
        cautions = {flag: f"This is of {reference.name}. {text}" for flag, text in doubts.items()} | cautions
        signals = signals_of(reference.outputs, scored.y, reference.augmented_loss)
        each.append(signals | {"trained_on": reference.trained_on})
    found = {name: np.stack([one[name] for one in each]) for name in each[0] if all(name in one for one in each)}
    _check_splits(scored, found["trained_on"])
    return replace(scored, cautions=cautions | _ruined(scored, found)), found


def _ruined(scored: Scored, references: Arrays) -> dict[str, str]:
    """Return a flag if the references that trained on a wild test label do clearly worse than the model."""
    is_wild = wild_test_rows(scored.y, scored.member)
    if not (are_exposed := references["trained_on"][:, is_wild].any(axis=1)).any():
        return {}
    own, theirs = scored.outputs.predictions(scored.y)["margin"], references["margin"][are_exposed]
    if np.abs(theirs[:, ~is_wild]).mean() <= _RUINED_FROM * np.abs(own[~is_wild]).mean():
        return {}
    return {"references_unlike": "Some trained on a row whose label is far from all the others. Mend that label."}


def check_given_count(references: int, rows: int) -> None:
    if references < 2:
        raise InputError(f"The attacks need at least 2 references, not {references}. With 16 they are near their best.")
    check_count(references, rows)


def _check(scored: Scored, reference: Reference) -> None:
    name, trained_on = reference.name, reference.trained_on
    if trained_on.all() or not trained_on.any():
        raise InputError(f"{name} was trained on {'all' if trained_on.any() else 'none'} of these rows. {_ON_SPLITS}")
    if scored.people is not None and np.isin(scored.people[~trained_on], scored.people[trained_on]).any():
        raise InputError(f"{name} was trained on only some of a person's rows. Split the references by person.")
    if scored.names.classes and reference.outputs.kind in ("probabilities", "logits"):
        check_class_order(reference.outputs, scored.y, trained_on, f"This is of {name}.")


def _check_splits(scored: Scored, trained_on: Array) -> None:
    attacked, fewest = can_be_attacked(trained_on), fewest_a_side(len(trained_on))
    if scored.people is not None:  # each person counts once
        attacked &= np.isin(np.arange(len(attacked)), np.unique(scored.people, return_index=True)[1])
    shares = [trained_on[:, attacked & side].mean(axis=0) for side in (scored.member, ~scored.member)]
    if min(map(len, shares)) < 2:
        raise InputError(
            f"To be attacked, a row must be in {fewest} of the references and out of {fewest}. Only "
            f"{len(shares[0]):,} of the training rows and {len(shares[1]):,} of the test rows are. {_ON_SPLITS}"
        )
    error = np.concatenate(shares).std() * np.sqrt(sum(1 / len(each) for each in shares))
    if abs(shares[0].mean() - shares[1].mean()) > max(_LEAST_LEANING, 5 * error):
        raise InputError(
            f"A training row is in {shares[0].mean():.0%} of the references, and a test row in {shares[1].mean():.0%}. "
            f"The attacks would read that difference as leakage. {_ON_SPLITS}"
        )


def from_python(given: Sequence[Any], scored: Scored, handed: Handed) -> Iterator[Reference]:
    """Each of `given` is a model or its predictions, and a mask."""
    if handed.x is None:
        raise InputError(f"References can't be matched to {NO_ORDER}")
    check_given_count(len(given), len(scored.y))
    for index, pair in enumerate(given):
        name = f"references[{index}]"
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise InputError(f"{name} must be a pair: a model or its predictions, and which rows it was trained on.")
        mask = _of_all_rows(f"The mask of {name}", pair[1], handed)
        if mask.ndim != 1 or not np.isin(mask, (0, 1)).all():
            raise InputError(f"The mask of {name} must be true for each row that it was trained on, and else false.")
        try:
            with blaming("The model fails"):
                outputs, augmented = _outputs(pair[0], scored, handed)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        yield Reference(name, outputs, mask.astype(bool), augmented)


def _outputs(given: Any, scored: Scored, handed: Handed) -> tuple[Outputs, Array | None]:
    if not (isinstance(given, list | tuple) or hasattr(given, "shape")):
        outputs = predict(model := askable(given, handed.tokenizer), handed.x, handed.classes)
        if scored.augmented_loss is None:
            return outputs, None
        return outputs, augmented_loss(model, handed.x, scored.y, handed.classes, outputs)
    values = _of_all_rows("Its predictions", given, handed)
    if isinstance(handed.classes, OnlyLabels):
        return handed.classes.outputs(None, "classes", values), None
    values = values.astype(np.float64)
    if isinstance(handed.classes, Several):
        return handed.classes.outputs(None, "scores", values), None
    if handed.classes is None:
        return Outputs.checked("values", values), None
    refuse_classes(values, handed.classes, "Give their probabilities.")
    are_logits = values.min() < 0 or (values.max() > 1 and scored.outputs.kind == "logits")
    outputs = Outputs.checked("logits" if are_logits else "probabilities", values)
    if (count := outputs.values.shape[1]) != len(handed.classes):
        raise InputError(f"It has predictions for {count} classes, and the model has {len(handed.classes)}.")
    return outputs, None


def _of_all_rows(what: str, given: Any, handed: Handed) -> Array:
    """Return the audited rows' values, given those of all rows or a pair of the two sides'."""

    def array(values: Any) -> Array:
        is_each_labels = isinstance(values, list) and len(getattr(next(iter(values), 0), "shape", ())) == 2
        return stacked(values) if is_each_labels else as_numpy(values)

    is_pair = isinstance(given, tuple | list) and len(given) == 2 and all(map(has_rows, given))
    is_pair = is_pair and len(array(given[0])) != sum(handed.sizes)
    parts = list(map(array, given if is_pair else [given]))
    if (counts := tuple(len(np.atleast_1d(each)) for each in parts)) not in (handed.sizes, (sum(handed.sizes),)):
        raise InputError(
            f"{what} must have the {handed.sizes[0]:,} training rows and then the {handed.sizes[1]:,} test rows, "
            f"not {' and '.join(f'{count:,}' for count in counts)}."
        )
    indexes = [each.index for each in (given if is_pair else [given]) if hasattr(each, "iloc")]
    if len(indexes) == len(parts) and hasattr(handed.x, "iloc") and handed.x.index.is_unique:
        theirs = indexes[0].append(indexes[1:])
        if theirs.is_unique and handed.x.index.isin(theirs).all() and not theirs[handed.kept].equals(handed.x.index):
            raise InputError(
                f"{what} and X have the same index in different orders. Put it in the order of the training rows and "
                "then the test rows, with .loc. If it is so already, give its .to_numpy()."
            )
    return np.concatenate(parts)[handed.kept]
