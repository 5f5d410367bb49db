"""A cell's stored audits, as today's tables need them.

Those of the first release get their missing metrics and flags from the stored signals. Nothing is written, so this
works on a home whose data and spec are long gone.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from leakgrid.plans.plan import plain_reference_key
from leakgrid.results.cells import details_of, signals_of
from leakgrid.results.examples import named
from leakgrid.store.ledger import CellRecord, Ledger
from leakgrid_workers.audit.attacks import ATTACKS, Evidence
from leakgrid_workers.audit.cell import Details, columns_of, has_few_nonmembers, is_underfitted
from leakgrid_workers.audit.leakage import leakage
from leakgrid_workers.audit.subgroups import Breakdown, Row
from leakgrid_workers.base.errors import LeakgridError


def upgraded(ledger: Ledger, cell: CellRecord) -> CellRecord:
    if cell.audit and "leakage_attacks" not in cell.audit:
        with contextlib.suppress(LeakgridError):  # with a file missing, what the audit has must still open
            return _with_leakage(ledger, cell)
    return cell


def at_each_look(ledger: Ledger, cell: CellRecord) -> Iterator[CellRecord]:
    """Yield the cell as it was at each look of `repeats: auto`, or else as it is. A look not reached has no audit."""
    if not cell.looks:
        yield cell
    for repeats, key in cell.looks:
        is_past_its_end = cell.audit and repeats > cell.facts["repeats"]  # though another sweep may have stored it
        audit = None if is_past_its_end else ledger.audit(key)
        yield upgraded(ledger, replace(cell, facts=cell.facts | {"repeats": repeats}, audit=audit))


def _with_leakage(ledger: Ledger, cell: CellRecord) -> CellRecord:
    if not (cell.audit and (details := details_of(ledger, cell))):
        return cell
    attacks = _attacks(cell, details)
    audited, evidence, flags = cell.audit["metrics"]["audited_per_side"], None, list(cell.audit["flags"])
    if any(ATTACKS[name].references for name in attacks):
        evidence = _evidence(ledger, cell, attacks)
        raised = {
            "copied_references": evidence.has_copied_references().mean() >= 0.5,
            "few_nonmembers": has_few_nonmembers(cell.axes["n"], audited),
        }
        flags += [flag for flag in raised if raised[flag] and flag not in flags]
    is_numeric = "train_accuracy" not in cell.audit["metrics"] and "test_mse" in cell.audit["metrics"]
    if is_numeric and is_underfitted(signals_of(ledger, cell.audit["signals"])):
        flags.append("underfitted")
    found = leakage(evidence, attacks, details.samples)
    metrics = cell.audit["metrics"] | columns_of(found.samples, audited)
    added = {"metrics": metrics, "flags": flags, "leakage_attacks": found.attacks, "added_samples": found.samples}
    return replace(cell, audit=cell.audit | added)


def subgroups_of(ledger: Ledger, cell: CellRecord) -> list[Row]:
    """Return the cell's stored subgroups. An audit that has none gets those of its classes."""
    if cell.audit and "subgroups" in cell.audit:
        return cell.audit["subgroups"]
    with contextlib.suppress(LeakgridError):
        if details := details_of(ledger, cell):
            attacks, loss = _attacks(cell, details), details.samples["membership_auc"]
            evidence = _evidence(ledger, cell, attacks)
            labels = np.unique(evidence.rows["label"])
            if labels.dtype.kind != "f":
                evidence = replace(evidence, labels=labels.tolist())
                breakdown = Breakdown(evidence, attacks, details.scores, loss.paired, bool(loss.shared.size))
                return breakdown.subgroups([str(name) for name in named(ledger, cell, "label", labels)], {})
    return []


def _attacks(cell: CellRecord, details: Details) -> list[str]:
    return [name for name in cell.settings["audit.attacks"] if f"mia_{name}_auc" in details.samples]


def _evidence(ledger: Ledger, cell: CellRecord, attacks: list[str]) -> Evidence:
    assert cell.audit is not None
    keys, uses_references = cell.audit["signals"], any(ATTACKS[name].references for name in attacks)
    noise = {
        name.removeprefix("release."): value for name, value in cell.settings.items() if name.startswith("release.")
    }
    references = [
        signals_of(ledger, [plain_reference_key(key, reference, noise) for key in keys])
        for reference in range(cell.settings["audit.references"] if uses_references else 0)
    ]
    targets = signals_of(ledger, keys)
    return Evidence.gather(targets, targets, references, ())  # scores need no shadow
