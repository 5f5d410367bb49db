"""Scoring a model that is handed over from Python, on its training rows and its test rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from leakgrid_workers.audit.over_rows import Sides
from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError, LeakgridError
from leakgrid_workers.data.own.names import Names, plainest
from leakgrid_workers.data.subgroups import Subgroups, name_beside_classes
from leakgrid_workers.existing import columns, likeness, overlap
from leakgrid_workers.existing.columns import By, Pair
from leakgrid_workers.existing.fil import Head, fil_of
from leakgrid_workers.existing.labels import matched
from leakgrid_workers.existing.rows import SIDES, as_frame, as_table, joined, labels_of, read_side, with_columns
from leakgrid_workers.existing.scored import Scored, check_size, off_scale, rounding, saturation
from leakgrid_workers.outputs.boosters import trained_columns
from leakgrid_workers.outputs.calls import Classes, answers_of, askable, is_regressor, raw_outputs
from leakgrid_workers.outputs.containers import count_rows, first_rows, take
from leakgrid_workers.outputs.modules import language_model_in
from leakgrid_workers.outputs.streams import Batch, Stream
from leakgrid_workers.outputs.values import OnlyLabels, Outputs

_ROWS_PROBED = 8
_IF_NO_PERSON = "If it doesn't, pass a group of your own."
NO_ORDER = "rows that can only be iterated, whose order may change. Give a Dataset that has rows by their number."


@dataclass(frozen=True)
class Handed:
    """The user's rows and labels, the training ones first, in the forms that their model was trained on."""

    x: Any
    """None if they can only be iterated."""
    y: Any
    classes: Classes
    tokenizer: Any
    train: Any
    """The training rows alone, as the model takes them."""
    table: Any
    """The rows as two axes of values, or their sketches."""
    sizes: tuple[int, int]
    """Of the two sides as they were given."""
    kept: Array
    """The positions among those of the rows that are audited, which are all that `x` has."""


@dataclass(frozen=True)
class _Asked:
    """What the model said of one side."""

    kind: str
    values: Array
    labels: Array
    sketches: Array | None


def score_model(
    model: Any, train: Any, test: Any, by: By, group: str | Pair | None, tokenizer: Any = None
) -> tuple[Scored, Handed, list[str]]:
    """Return the scores, the rows for any references, and notes on how they were read."""
    description, model = describe(model), _checked(model, tokenizer)
    xs: Sequence[Any]
    xs, ys = zip(*map(read_side, SIDES, (train, test)), strict=True)
    if isinstance(xs[0], Stream) != isinstance(xs[1], Stream):
        raise InputError("Give train and test alike: each as a pair (X, y), or each as a Dataset or a DataLoader.")
    has_order = not any(isinstance(x, Stream) and x.rows is None for x in xs)
    if has_order:
        check_size(count_rows(xs[0]), count_rows(xs[1]))
    elif by is not None or group is not None:
        raise InputError(f"by and group can't be matched to {NO_ORDER}")
    if all(isinstance(as_frame(y), pd.DataFrame) for y in ys) and {*as_frame(ys[0])} == {*as_frame(ys[1])}:
        ys = ys[0], with_columns(ys[1], list(as_frame(ys[0])))
    labels = [None if y is None else labels_of(side, y) for side, y in zip(SIDES, ys, strict=True)]

    frames, notes = list(map(as_frame, xs)), []
    wanted = columns.subgroup_sources(by, frames[0])
    subgroups = {
        name_beside_classes(str(name)): Subgroups.of(str(name), columns.values_of("by", given, frames))
        for name, given in wanted.items()
    }
    if group is None and (group := columns.person_column(frames, labels)) is not None:
        notes.append(
            f"{group!r} looks like an id that repeats, so it is taken to say whose each row is. {_IF_NO_PERSON}"
        )
    people, whose = (None, None) if group is None else columns.people_of(columns.values_of("group", group, frames))

    xs = _models_columns(model, xs, frames, [each for each in (*wanted.values(), group) if isinstance(each, str)])
    xs, cautions = _without_randomness(xs, notes)
    both = joined(*xs) if has_order else None
    if has_order:
        check_size(count_rows(xs[0]), count_rows(xs[1]), _width(model, xs[0]))
    head = Head(model)
    asked = _ask(model, SIDES[0], xs[0], labels[0], head), _ask(model, SIDES[1], xs[1], labels[1], None)
    cautions |= {} if has_order else _changing(xs, asked)
    sizes = len(asked[0].values), len(asked[1].values)
    check_size(*sizes, asked[0].values[0].size)
    member, values = np.repeat([True, False], sizes), np.concatenate([each.values for each in asked])
    outputs, y, classes = matched(model, asked[0].kind, values, [each.labels for each in asked])
    listed = (
        classes.classes
        if isinstance(classes, OnlyLabels)
        else classes.tolist()
        if isinstance(classes, np.ndarray)
        else []
    )
    outputs = _with_answers(model, xs, outputs, listed) if isinstance(classes, np.ndarray) else outputs

    names = Names(columns.ids_of(frames), plainest(list(map(columns.as_name, listed))) if listed else None, whose)
    fil = fil_of(model, xs[0], y[member], len(listed), head)
    scored = Scored(description, outputs, y, member, names, people, subgroups, fil)
    table = as_table(both) if asked[0].sketches is None else np.concatenate([each.sketches for each in asked])
    try:
        kept, left_out = overlap.strangers(member, people, overlap.copies(table, scored.one_label, member))
    except InputError as error:
        raise InputError(" ".join([str(error), *notes])) from None
    all_labels = _joined_labels(ys, [each.labels for each in asked], both)
    if len(kept) < len(y):
        table, both, all_labels = (take(each, kept) for each in (table, both, all_labels))
    scored = _with_copies_together(scored.of_rows(kept), table, notes)
    cautions |= left_out | _unlike_rows(scored, table)
    cautions |= {"labels_only": ""} if isinstance(classes, OnlyLabels) else _coarse_outputs(model, scored)
    return (
        replace(scored, cautions=cautions),
        Handed(both, all_labels, classes, tokenizer, xs[0], table, sizes, kept),
        notes,
    )


def _checked(model: Any, tokenizer: Any) -> Any:
    if isinstance(model, type | str | bytes) or hasattr(model, "__fspath__"):
        raise InputError(f"model must be the trained model itself, not {model!r:.80}. leakgrid loads no model files.")
    if language_model_in(model) is not None:
        raise InputError("The model is a language model. leakgrid can audit one, and can't train one.")
    if getattr(getattr(model, "config", None), "is_encoder_decoder", False) and model.can_generate():
        raise InputError(f"{describe(model)} has an encoder. Of the models that write, only causal ones are audited.")
    if tokenizer is not None and not callable(tokenizer):
        raise InputError(f"tokenizer must be the tokenizer itself, not {tokenizer!r:.80}.")
    if (found := askable(model, tokenizer)) is model and tokenizer is not None:
        raise InputError(f"tokenizer is for a torch module, and the model is a {describe(model)}. Leave it out.")
    return found


def _models_columns(model: Any, xs: Sequence[Any], frames: Sequence[Any], spare: list[str]) -> Sequence[Any]:
    """Leave out the columns of `by` and `group`, if the model says that it wasn't trained on them."""
    if not all(isinstance(each, pd.DataFrame) for each in frames):
        return xs
    known, (own, other) = trained_columns(model), (list(each.columns) for each in frames)
    if hasattr(model, "id2label"):  # it reads texts, and would take another column for the second of a pair
        known = []
    if known is not None and len(known) != len(own):
        unknown = {name for name in spare if not {name, name.replace(" ", "_")} & set(known)}
        own, other = ([name for name in each if name not in unknown] for each in (own, other))
    if odd := list(set(own) ^ set(other)):
        raise InputError(f"train and test must have the same columns, and only one has {min(odd, key=str)!r}.")
    # Some models go by position, and would misread another order.
    return [x if own == list(frame.columns) else with_columns(x, own) for x, frame in zip(xs, frames, strict=True)]


def _without_randomness(xs: Sequence[Any], notes: list[str]) -> tuple[Sequence[Any], dict[str, str]]:
    """Read a side that has random transforms as the other is read. Return a flag if some randomness is left."""
    if not isinstance(xs[0], Stream):
        return xs, {}
    plain, still = list(xs), []
    for side, own, other in zip(SIDES, xs, xs[::-1], strict=True):
        with blaming(f"{side} can't be read"):
            if not own.is_random():
                continue
            plain[SIDES.index(side)] = found = own.read_as(other)
        if found is own:
            still.append(side)
        else:
            notes.append(f"{side} has random transforms, so its rows are scored with the other side's transforms.")
    return plain, {"random_rows": f"That is so for {' and '.join(still)}."} if still else {}


def _changing(xs: Sequence[Stream], asked: Sequence[_Asked]) -> dict[str, str]:
    """Rows that have no order can only be compared all together, so they are read once more."""
    changing = []
    for side, x, first in zip(SIDES, xs, asked, strict=True):
        with blaming(f"{side} can't be read again"):
            again = {row.tobytes() for batch in x.batches(seed=1) for row in np.asarray(batch.sketches)}
        changing += [side] * bool(again - {row.tobytes() for row in np.asarray(first.sketches)})
    return {"random_rows": f"That is so for {' and '.join(changing)}."} if changing else {}


def _width(model: Any, x: Any) -> int:
    """Return how many values the model predicts for a row, so that too many are refused before it predicts them."""
    with suppress(Exception):  # a function may answer only for all of its rows, and any other fault will recur
        return raw_outputs(model, first_rows(x, _ROWS_PROBED), is_regressor(model))[1][0].size
    return 1


def _ask(model: Any, side: str, x: Any, labels: Array | None, head: Head | None) -> _Asked:
    """A stream's labels and sketches come from the same pass as its outputs, so that nothing can misalign them."""
    of_batches, sketches, count = [], [], 0

    def watch(batch: Batch, values: Array) -> None:
        nonlocal count
        if head:
            head.note(values, batch.kept)
        if batch.labels is not None and batch.sketches is not None:
            of_batches.append(batch.labels[: batch.kept].reshape(batch.kept, -1))
            sketches.append(batch.sketches[: batch.kept])
            check_size(max(count := count + batch.kept, 2), 2, values.size // len(values))

    failure = f"{side} can't be read, or the model fails on it" if labels is None else ""
    with blaming(failure or f"The model fails on the rows of {side}"), head or nullcontext():
        kind, values = raw_outputs(model, x, is_regressor(model), watch)
    if labels is None:
        return _Asked(kind, values, labels_of(side, np.concatenate(of_batches)), np.concatenate(sketches))
    return _Asked(kind, values, labels, None)


@contextmanager
def blaming(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise LeakgridError("There is too little memory to score the rows. Audit a sample of each side.") from error
    except Exception as error:
        raise InputError(f"{what}: {type(error).__name__}: {error}") from error


def _with_answers(model: Any, xs: Sequence[Any], outputs: Outputs, classes: list[Any]) -> Outputs:
    answers = [answers_of(model, x, classes) for x in xs]
    if answers[0] is None or answers[1] is None:
        return outputs
    outputs = replace(outputs, answers=np.r_[answers[0], answers[1]])
    # A decision function can have as many columns as there are classes, and yet be of pairs of them.
    if (
        outputs.kind == "logits"
        and len(classes) > 2
        and (outputs.values.argmax(axis=1) == outputs.answers).mean() < 0.8
    ):
        raise InputError(
            "The model's decision_function disagrees with its predict, so it is not a score for each class. "
            'For an SVC, set decision_function_shape="ovr".'
        )
    return outputs


def _joined_labels(ys: Sequence[Any], labels: Sequence[Array], x: Any) -> Any:
    found: Any = joined(*ys) if ys[0] is not None and type(ys[0]) is type(ys[1]) else np.concatenate(labels)
    return found.set_axis(x.index) if hasattr(x, "iloc") and hasattr(found, "iloc") else found


def _with_copies_together(scored: Scored, table: Any, notes: list[str]) -> Scored:
    """A reference that lacks a row and has its copy would hide what the model remembers of that row."""
    first = overlap.repeated_rows(table, scored.one_label, scored.member) if scored.people is None else None
    return scored if first is None else scored.with_copies_together(first, notes)


def _unlike_rows(scored: Scored, table: Any) -> dict[str, str]:
    unnamed = overlap.unnamed_people(table, scored.one_label, scored.member, scored.people)
    # A person's rows would give their side away, which is no sign of another population.
    return unnamed or likeness.shift(table, scored.one_label, Sides(scored.member, scored.people))


def _coarse_outputs(model: Any, scored: Scored) -> dict[str, str]:
    """An estimator's own outputs are all that it knows, however few their decimals."""
    rounded = {} if hasattr(model, "get_params") else rounding(scored.outputs, scored.y, scored.member)
    return saturation(scored.outputs, scored.y) | rounded | off_scale(scored.outputs, scored.y, scored.member)


def describe(model: Any) -> str:
    if steps := getattr(model, "steps", None) if hasattr(model, "get_params") else None:
        return f"Pipeline ending in {type(steps[-1][1]).__name__}"
    return str(getattr(model, "__name__", type(model).__name__))
