"""What an audit of an existing model starts from, however the model was handed over."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from leakgrid_workers.audit.inspection import Inspection
from leakgrid_workers.audit.intervals import auc_trials
from leakgrid_workers.audit.measures import auc
from leakgrid_workers.base.arrays import Array, Arrays
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.data.own.names import Names
from leakgrid_workers.data.subgroups import Subgroups
from leakgrid_workers.existing.columns import people_of
from leakgrid_workers.outputs.values import Outputs
from leakgrid_workers.signals import AUGMENTED, ROUNDED_AWAY, Signals, odds

MAX_ROWS = 5_000_000
MAX_OUTPUTS = 100_000_000
_ROWS_RANKED = 50_000
_MOST_CLASSES_MATCHED = 1000
_SATURATED_FROM = 0.1
_MOST, _NO_FIT_FROM = 0.75, 0.9
MOST_CLASSES = 100
_MOST_DECIMALS, _TIED_FROM = 4, 0.01


@dataclass(frozen=True)
class Fil:
    """Each member's η and what kind it is, or else the flag that says why there is none."""

    flag: str | None
    eta: Array | None = None
    kind: str | None = None
    kronecker: bool | None = None


@dataclass(frozen=True)
class Scored:
    """Every array has a value for each row, and a row's position is its id."""

    description: str
    outputs: Outputs
    y: Array
    """The position of each row's class, or its number. With several labels it has a column for each."""
    member: Array
    names: Names
    people: Array | None
    subgroups: dict[str, Subgroups]
    fil: Fil
    cautions: dict[str, str] = field(default_factory=dict)
    """Flags about the rows, each with a sentence that gives its particulars."""
    augmented_loss: Array | None = None
    """Of images: the mean over flipped and shifted views."""
    inspection: Inspection | None = None
    further: Arrays = field(default_factory=dict)
    """Of texts: each one's signals beside its loss."""
    secrets: dict[str, float] = field(default_factory=dict)
    """The metrics of any secrets."""

    @property
    def one_label(self) -> Array:
        """Of several, the first number, or a code for the classes together."""
        if self.y.ndim == 1:
            return self.y
        return self.y[:, 0] if self.y.dtype.kind == "f" else np.unique(self.y, axis=0, return_inverse=True)[1]

    def of_rows(self, kept: Array) -> "Scored":
        """Keep only these rows. Each keeps its id. With FIL, all the training rows must be among them."""
        if len(kept) == len(self.y):
            return self
        ids = self.names.ids or range(len(self.y))
        people, whose = (None, None) if self.people is None else np.unique(self.people[kept], return_inverse=True)
        names = replace(
            self.names, ids=_chosen(ids, kept), people=None if people is None else _chosen(self.names.people, people)
        )
        subgroups = {name: replace(each, codes=each.codes[kept]) for name, each in self.subgroups.items()}
        outputs, y, member = self.outputs.of_rows(kept), self.y[kept], self.member[kept]
        return replace(self, outputs=outputs, y=y, member=member, names=names, people=whose, subgroups=subgroups)

    def with_copies_together(self, first: Array, notes: list[str]) -> "Scored":
        """Take each set of copies as one person, who is named for its `first` row."""
        notes.append("Many training rows are exact copies of each other, so each set of copies is taken as one person.")
        people, ids = people_of(pd.Series(self.names.ids or range(len(first))).iloc[first])
        return replace(self, people=people, names=replace(self.names, people=ids))

    def fits_as(self, other: "Scored") -> bool:
        """Whether another model's losses on the same rows are as one more training of this model would give.

        It must memorise as much, and be as accurate, within three standard errors or 0.02.
        """
        one, two = (each.outputs.predictions(each.y) for each in (self, other))
        gaps = [auc(each["margin"][self.member], each["margin"][~self.member]) for each in (one, two)]
        error = np.sqrt(sum(1 / side.sum() for side in (self.member, ~self.member)) / 12)
        if abs(gaps[0] - gaps[1]) > max(0.02, 3 * error):
            return False
        own, theirs = (each.get("correct", each["loss"])[self.member].astype(float) for each in (one, two))
        least = 0.02 if "correct" in one else 0.1 * np.abs(one["loss"][~self.member]).mean()
        return bool(abs((own - theirs).mean()) <= max(least, 3 * own.std() * np.sqrt(2 / len(own))))

    def signals(self) -> Signals:
        order, n = np.argsort(~self.member, kind="stable"), int(self.member.sum())
        rows = {"example_id": np.arange(len(order)), **self.outputs.predictions(self.y), **self.further}
        answers = rows["loss"]
        if "logits" in rows:
            answers = rows["logits"].argmax(axis=1) if self.names.classes else rows.pop("logits")
        if self.names.classes or (self.outputs.kind == "values" and self.y.ndim == 1):
            rows["label"] = self.y
        answers = answers if self.outputs.answers is None else self.outputs.answers
        rows |= {} if self.augmented_loss is None else {AUGMENTED: self.augmented_loss}
        rows |= {} if self.people is None else {"person": self.people}
        fil = {} if self.fil.eta is None else dict.fromkeys(("fil", "fil_features"), self.fil.eta[None])
        models = {"collapsed_share": np.array([float(not np.ptp(answers) and np.ptp(self.y) > 0)])}
        models |= {name: np.array([value]) for name, value in self.secrets.items()}
        return Signals.split(n, {name: values[order][None] for name, values in rows.items()}, fil, {}, models)


def _chosen(names: Any, positions: Array) -> list[Any]:
    return [names[position] for position in positions]


def check_size(members: int, others: int, outputs: int = 1) -> None:
    if min(members, others) < 2:
        raise InputError(
            f"An audit needs at least two training rows and two test rows, and there are {members:,} and {others:,}."
        )
    if members + others > MAX_ROWS or (members + others) * outputs > MAX_OUTPUTS:
        raise InputError(
            f"An audit takes at most {MAX_ROWS:,} rows and {MAX_OUTPUTS:,} predicted values, and there are "
            f"{members + others:,} rows with {outputs:,} each. Audit a random sample of each side."
        )


def classes_by_position(labels: list[Any], count: int) -> list[Any] | None:
    """Return the classes of so many unnamed outputs, given the distinct training labels in order, if that is clear."""
    if set(labels) <= set(range(count)) and not any(isinstance(label, bool) for label in labels):
        return list(range(count))
    return labels if len(labels) == count else None


def check_class_order(outputs: Outputs, y: Array, member: Array, remedy: str) -> None:
    """Refuse outputs whose columns are plainly in another order than the classes, since every loss would be wrong."""
    values, y, count = outputs.values[member], y[member], outputs.values.shape[1]
    answers = values.argmax(axis=1)
    by_chance = np.bincount(answers, minlength=count) @ np.bincount(y, minlength=count) / len(y) ** 2
    right, found = (answers == y).mean(), ""
    if right < by_chance - max(0.1 * by_chance, 5 * np.sqrt(by_chance * (1 - by_chance) / len(y))):
        found = f"The model is right on {right:.0%} of its training rows, and guessing would get {by_chance:.0%}."
    elif count == 2 and 0 < y.sum() < len(y):
        # With a rare class a model can give one answer to every row, and then only its ranking shows the order.
        sides = [(values[:, 1] - values[:, 0])[y == label][:_ROWS_RANKED] for label in (1, 0)]
        ranking = float(auc(*sides))
        if ranking < 0.5 - max(0.05, 5 * 0.5 / np.sqrt(auc_trials(*map(len, sides)))):
            found = f"The model ranks its training rows' classes backwards, with an AUC of {ranking:.2f}."
    elif 2 < count <= _MOST_CLASSES_MATCHED and _fits_another_order(answers, y, count):
        found = "The model would be right on far more of its training rows if some of its classes were swapped."
    if found:
        raise InputError(f"{found} Its outputs are probably in another order than the classes. {remedy}")


def _fits_another_order(answers: Array, y: Array, count: int) -> bool:
    """The order is chosen on half of the rows and judged on the rest, by recall, so that rare classes count too."""
    halves = [np.bincount(y[half::2] * count + answers[half::2], minlength=count**2) for half in (0, 1)]
    chosen_on, judged_on = (each.reshape(count, count) for each in halves)
    classes, columns = linear_sum_assignment(chosen_on / chosen_on.sum(axis=1, keepdims=True).clip(1), maximize=True)
    sizes = judged_on.sum(axis=1)
    moved = classes[(classes != columns) & (sizes > 0)]
    gain = ((judged_on[moved, columns[moved]] - judged_on[moved, moved]) / sizes[moved]).sum()
    return bool(gain > 4 * np.sqrt((1 / sizes[moved]).sum()))  # the root bounds the gain's standard error


def check_label_order(values: Array, y: Array) -> None:
    """Refuse outputs for several labels if they go far better with the training rows' labels in another order."""
    if values.shape != y.shape or y.shape[1] > _MOST_CLASSES_MATCHED:
        return
    centred = (each[:_ROWS_RANKED] - each[:_ROWS_RANKED].mean(axis=0) for each in (values, y))
    outputs, labels = (each / np.linalg.norm(each, axis=0).clip(1e-300) for each in centred)
    own, best = linear_sum_assignment(fits := outputs.T @ labels, maximize=True)
    gains = (fits[own, best] - fits.diagonal())[own != best]
    if len(gains) and gains.mean() > max(0.1, 8 / np.sqrt(len(labels))):
        raise InputError("The model's outputs go far better with the labels in another order. Give both in one order.")


def saturation(outputs: Outputs, y: Array) -> dict[str, str]:
    """Return a flag if many probabilities were rounded to 0 or 1. A tree's true zeros have no tiny neighbours."""
    if outputs.kind not in ("probabilities", "losses"):
        return {}
    values = outputs.values.reshape(-1, outputs.values.shape[-1])
    doubts = values[:, 0] if outputs.kind == "losses" else np.minimum(*odds(values, y.ravel()))
    share = (doubts == 0).mean()
    if share < _SATURATED_FROM or doubts.min(initial=1, where=doubts > 0) >= ROUNDED_AWAY / 2:
        return {}
    return {"saturated_outputs": f"That is so for {share:.0%} of the rows."}


def off_scale(outputs: Outputs, y: Array, member: Array) -> dict[str, str]:
    """Return a flag if a regressor is far worse on its own rows than their mean is, or gives their logarithms."""
    if outputs.kind != "values":
        return {}
    values, labels = outputs.values.reshape(y.shape)[member], y[member]
    times = _unexplained(values, labels)
    # Of skewed labels, logarithms do about as well as the mean. But they are too low for most rows.
    logs, is_positive = np.log1p(labels.clip(min=0)), labels > 0
    are_low = (is_positive & (values < labels)).sum(axis=0) > _MOST * is_positive.sum(axis=0)
    fit_the_logs = np.minimum(_unexplained(values, logs), _unexplained(values * np.log(10), logs)) < _NO_FIT_FROM
    if not np.any(times > np.where(are_low & fit_the_logs, _NO_FIT_FROM, 2)):
        return {}
    return {"outputs_off_scale": f"Its squared error is {np.max(times):.3g} times their variance."}


def _unexplained(values: Array, labels: Array) -> Array:
    return np.square(values - labels).mean(axis=0) / labels.var(axis=0).clip(1e-300)


def look_like_classes(values: Array, labels: Array) -> bool:
    """Whether a lone output is always one of a few labels. It must not be read as a probability or a number."""
    if values.dtype.kind not in "fiub":
        return True
    classes = np.unique(labels) if labels.dtype.kind in "fiub" else np.array([0, 1])
    return values.size == len(values) and len(classes) <= MOST_CLASSES and bool(np.isin(values, [*classes, 0, 1]).all())


def refuse_classes(values: Array, labels: Array, remedy: str) -> None:
    if look_like_classes(values, labels):
        raise InputError(f"The model's outputs are whole numbers, which look like classes. {remedy}")


def rounding(outputs: Outputs, y: Array, member: Array) -> dict[str, str]:
    """Return a flag if the outputs have few decimals, and so tie many training rows with test rows."""
    values = outputs.values[:_ROWS_RANKED]
    fits = (np.allclose(values, values.round(each), rtol=2e-7, atol=1e-9) for each in range(_MOST_DECIMALS + 1))
    if (decimals := next((each for each, does in enumerate(fits) if does), None)) is None:
        return {}
    codes = np.unique(outputs.predictions(y)["margin"].round(9), return_inverse=True)[1]
    members, others = (np.bincount(codes[side], minlength=codes.max() + 1) / side.sum() for side in (member, ~member))
    if (tied := members @ others) < _TIED_FROM and not (outputs.kind == "probabilities" and decimals <= 2):
        return {}
    return {"coarse_outputs": f"They have {decimals} decimals, and {tied:.1%} of the pairs of rows tie."}
