"""From a language model and two sets of texts to what an audit starts from."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from leakgrid_workers.audit.attacks import ATTACKS, attacks_for, exposure_attack
from leakgrid_workers.audit.evidence import Evidence
from leakgrid_workers.audit.over_rows import Sides
from leakgrid_workers.audit.secrets import as_metrics
from leakgrid_workers.base.arrays import Array
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.data.own.names import Names, plainest
from leakgrid_workers.data.subgroups import Subgroups, name_beside_classes
from leakgrid_workers.existing import columns, overlap
from leakgrid_workers.existing.inspecting import fingerprinted
from leakgrid_workers.existing.language import likeness, phrases, scores
from leakgrid_workers.existing.language.models import Models, check_tokens, load_models
from leakgrid_workers.existing.language.passes import Passes, too_long
from leakgrid_workers.existing.language.request import Language, describe_language_model
from leakgrid_workers.existing.language.secrets import checked_secrets, exposures
from leakgrid_workers.existing.language.texts import Side, read_side
from leakgrid_workers.existing.language.tokens import Tokens, tokenized
from leakgrid_workers.existing.rows import SIDES
from leakgrid_workers.existing.scored import Fil, Scored, check_size
from leakgrid_workers.outputs.values import Outputs

TEXTS_KEPT = 100
_DOCUMENT = re.compile(r"(?i)(doc(ument)?|conv(ersation)?|dialog(ue)?|thread|ticket|note|chat|session)[ _-]?id")
_SAME_WITHIN = 1e-3
_IGNORANT_FROM = 0.9
"""As a share of the loss of guessing tokens at random."""


def score_language(given: Language, passes: Passes) -> tuple[Scored, list[str]]:
    """Return the scores, and notes on how the texts were read. All that can be refused is, before the first pass."""
    train, test = map(read_side, SIDES, (given.train, given.test), [given.text_columns] * 2)
    check_size(len(train.texts), len(test.texts))
    _check_columns(given, train, test)
    secrets, notes = checked_secrets(given.secrets), list[str]()
    rows = _rows(given, [train.table, test.table], notes)
    models = load_models(given.model, given.base, given.tokenizer)
    tokens, cut = tokenized(train.texts + test.texts, models.tokenizer, models.longest)
    notes += [f"{cut:,} texts were cut at {models.longest:,} tokens, as the tokenizer asks."] if cut else []
    rows, tokens = _audited(rows, tokens, notes)
    check_tokens(models, tokens.ids)
    notes += filter(None, [too_long(models.model, tokens)])

    scored = _scored(rows, tokens, models, passes)
    exposed = as_metrics(list(exposures(secrets, tokens, models, passes)))
    inspection = fingerprinted(scored, np.r_[tokens.ids, tokens.lengths])
    return replace(scored, secrets=exposed, inspection=inspection), notes


def _check_columns(given: Language, train: Side, test: Side) -> None:
    if train.columns != test.columns and min(len(train.table.columns), len(test.table.columns)) > 1:
        raise InputError(f"train has its texts in {train.columns}, and test in {test.columns}. Give both alike.")
    named = [*columns.subgroup_sources(given.by, train.table).values(), given.group, given.id_column]
    if read := [name for name in named if isinstance(name, str) and name in train.columns]:
        raise InputError(f"{read[0]!r} is read by the model, so it can't name subgroups or rows: names are published.")


def _rows(given: Language, tables: list[pd.DataFrame], notes: list[str]) -> Scored:
    """Return the texts' sides, ids, people and subgroups, with no outputs yet."""
    subgroups = {
        name_beside_classes(str(name)): Subgroups.of(str(name), columns.values_of("by", values, tables))
        for name, values in columns.subgroup_sources(given.by, tables[0]).items()
    }
    if (group := given.group) is None and (group := _writer_column(tables)):
        notes.append(f"{group!r} looks like an id that repeats, so the texts that share it count as one person's.")
    people, whose = (None, None) if group is None else columns.people_of(columns.values_of("group", group, tables))
    ids = columns.ids_of(tables)
    if given.id_column:
        ids = plainest(list(map(columns.as_name, columns.values_of("--id", given.id_column, tables))))
        if len(set(ids)) < len(ids):
            raise InputError("--id must tell all the training and test texts apart, and some have the same.")
    member = np.repeat([True, False], list(map(len, tables)))
    nothing, names = np.zeros(len(member)), Names(ids, None, whose)
    outputs = Outputs("signed losses", nothing[:, None])
    return Scored(describe_language_model(given.model), outputs, nothing, member, names, people, subgroups, Fil(None))


def _writer_column(tables: list[pd.DataFrame]) -> str | None:
    """Chunks of one document are one person's."""
    if person := columns.person_column(tables, [np.zeros(len(each)) for each in tables]):
        return person
    names = [name for name in tables[0] if name in tables[1] and _DOCUMENT.fullmatch(str(name))]
    ids = {name: columns.values_of("group", name, tables) for name in names}
    return next((str(name) for name in names if ids[name].notna().all() and not ids[name].is_unique), None)


def _audited(rows: Scored, tokens: Tokens, notes: list[str]) -> tuple[Scored, Tokens]:
    """Leave out the texts that have nothing to score, and the test texts that are no strangers to the model."""
    is_kept = tokens.totals(tokens.is_answer) > 0
    if not is_kept.all():
        counts = " and ".join(
            f"{(~is_kept & side).sum():,} of {name}" for name, side in zip(SIDES, Sides(rows.member).both, strict=True)
        )
        notes.append(f"Texts that are left out, since they have no answer or only one token: {counts}.")
        if min((is_kept & side).sum() for side in Sides(rows.member).both) < 2:
            raise InputError(f"{notes[-1]} That leaves too few to audit.")
    kept, cautions = overlap.strangers(rows.member, rows.people, phrases.copies(tokens, rows.member) & is_kept)
    is_kept &= np.isin(np.arange(len(is_kept)), kept)
    check_size(*((is_kept & side).sum() for side in Sides(rows.member).both))
    rows, tokens = replace(rows.of_rows(np.flatnonzero(is_kept)), cautions=cautions), tokens.of_texts(is_kept)

    kinds, order = phrases.kinds_of(tokens), np.arange(len(rows.member))
    firsts = np.where(phrases.could_be_twins(tokens), order, np.unique(kinds, return_index=True)[1][kinds])
    is_repeated = rows.people is None and (firsts != order).mean() >= overlap.REPEATED_FROM
    return rows.with_copies_together(firsts, notes) if is_repeated else rows, tokens


def _scored(rows: Scored, tokens: Tokens, models: Models, passes: Passes) -> Scored:
    own, cautions = passes.read(models.model, tokens, "the texts", standardise=True), dict(rows.cautions)
    gain, base_loss, theirs = None, None, None
    if models.base:
        theirs = passes.read(models.base, tokens, "the texts")
        gain = (own.log_p - theirs.log_p) * (tokens.ids < models.base.vocabulary)
        base_loss = -tokens.totals(theirs.log_p * tokens.is_answer) / tokens.totals(tokens.is_answer)
        cautions |= _doubts_on_the_base(models, gain, base_loss)
    else:
        cautions["no_base"] = ""
    if "same_as_base" in cautions:  # it then says nothing of what the texts are like without the model
        gain, base_loss, theirs = np.zeros_like(own.log_p), None, None
    signals = scores.signals_of(tokens, own, gain, models.tokenizer)
    shared = phrases.Phrases.of(tokens, rows.member, rows.people)
    signals |= shared.regurgitated(own, theirs)
    cautions |= shared.near_copies(rows.member) | likeness.shift(tokens, base_loss, Sides(rows.member, rows.people))
    outputs = Outputs("signed losses", signals.pop("loss")[:, None])
    scored = replace(rows, outputs=outputs, further=signals, cautions=cautions)
    return _with_the_most_exposed(scored, tokens, own.standardised if gain is None else gain, models.tokenizer)


def _doubts_on_the_base(models: Models, gain: Array, base_loss: Array) -> dict[str, str]:
    assert models.base is not None
    if np.abs(gain).max() < _SAME_WITHIN or models.differ_only_in_precision:
        return {"same_as_base": ""}
    if base_loss.mean() >= _IGNORANT_FROM * math.log(models.base.vocabulary):
        return {"base_unlike": "It predicts these texts hardly better than guessing."}
    return {"base_unlike": "It has another architecture or size."} if models.differ_in_shape else {}


def _with_the_most_exposed(scored: Scored, tokens: Tokens, telling: Array, tokenizer: Any) -> Scored:
    """Rank the texts, and keep the first few training texts for their owner to see."""
    signals = scored.signals()
    attack = ATTACKS[exposure_attack(attacks_for(signals.members, 0))]
    exposure = attack.best_score(Evidence.of_one_model(signals, {}, ()))[0]
    order = np.argsort(-exposure[scored.member], kind="stable")
    order = order[~np.isin(exposure[order], exposure[~scored.member])][:TEXTS_KEPT].tolist()
    # What a token gains in unseen texts too is the style that tuning taught, and tells nothing.
    unseen = tokens.spread(~scored.member)
    usual = np.bincount(tokens.ids, telling * unseen) / (1 + np.bincount(tokens.ids, unseen))
    telling = telling - usual[tokens.ids]
    spans = zip(order, map(tokens.span, order), strict=True)
    texts = [(text, scores.marked(tokens.ids[span], telling[span], tokenizer)) for text, span in spans]
    return replace(scored, further=scored.further | {"exposure": exposure}, names=replace(scored.names, texts=texts))
