"""A plan in plain values: what the user is told about it, and what is entered in the ledger."""

import platform
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import reduce
from importlib import metadata
from typing import Any

from leakgrid.plans.baselines import NOTHING_TO_JUDGE
from leakgrid.plans.plan import Cell, Plan
from leakgrid.plans.predictions import model_of
from leakgrid.spec.model import Variant
from leakgrid.store.ledger import Ledger, NewCell
from leakgrid.store.records import RECORD_VERSION, SweepRecord
from leakgrid_theory import loss_gap
from leakgrid_workers.audit.attacks import exposure_attack
from leakgrid_workers.audit.flags import FLAGS

_PACKAGES = ("leakgrid", "torch", "torchvision", "numpy", "scipy", "scikit-learn", "ray", "mlflow")


def settings(cell: Cell) -> dict[str, Any]:
    """Every setting in force for this cell, by its dotted path."""
    variant = cell.variant
    sections = {
        "data": variant.data.as_given.model_dump(mode="json", exclude_none=True),
        "model": variant.model.as_given.model_dump(mode="json", exclude_none=True),
        "train": _train_settings(cell),
        "audit": {
            "attacks": list(variant.audit.attacks),
            "references": variant.audit.references,
            **cell.scoring.model_dump(
                include={"epsilon", "pgd_steps", "head_l2", "attribute", "attribute_draws"}, exclude_none=True
            ),
            **({"head_hessian": hessian} if (hessian := _hessian(cell)) else {}),
            **({"by": list(variant.audit.by)} if variant.audit.by else {}),
            **({"canaries": variant.audit.canaries} if variant.audit.canaries else {}),
            "example_repeats": cell.example_repeats,
        },
        "release": variant.release.model_dump(exclude_none=True),
        "resources": {"threads": cell.recipe.threads},
    }
    flat = {f"{section}.{key}": value for section in sections for key, value in sections[section].items()}
    return {"repeats": variant.repeats, "seed": variant.seed, **flat}


def _train_settings(cell: Cell) -> dict[str, Any]:
    """The norm is the audit's too, and so is in force whatever the method."""
    norm = cell.variant.train.norm
    is_attacked = cell.recipe.epsilon or cell.scoring.epsilon
    return cell.family.train_settings(cell.recipe) | ({"norm": norm} if norm and is_attacked else {})


def _hessian(cell: Cell) -> str | None:
    return {None: None, False: "full", True: "kronecker"}[cell.scoring.kronecker]


def facts(cell: Cell) -> dict[str, Any]:
    """The columns of a cell's row that are known before it runs."""
    known = {
        "repeats": cell.variant.repeats,
        "eval_epsilon": cell.scoring.epsilon,
        "fil_kind": cell.family.fil_kind(cell.recipe, cell.scoring),
        "fil_hessian": _hessian(cell),
        "exposure_attack": exposure_attack(cell.attacks),
    }
    if cell.scoring.norm:
        known["eval_norm"] = cell.scoring.norm
    if privacy := cell.recipe.privacy:
        known |= {
            "noise_multiplier": privacy.noise_multiplier,
            "dp_epsilon": privacy.epsilon,
            "dp_delta": privacy.delta,
        }
    if model := model_of(settings(cell)):
        for column, estimator in {"theory_loss_gap": "robust_exact", "theory_loss_gap_hayes": "hayes"}.items():
            known[column] = float(loss_gap(cell.recipe.n, cell.recipe.epsilon, estimator=estimator, **asdict(model)))
    return known


def resolved_spec(plan: Plan) -> dict[str, Any]:
    """A spec that runs the same sweep, with every default that all cells share written out."""
    spec, axes = plan.spec, list(plan.spec.variants[0].axes)
    grid: dict[str, Any] = {"n": list(spec.n)}
    if len({variant.epsilon for variant in spec.variants}) == 1:
        grid["epsilon"] = list(spec.variants[0].epsilon)
    grid["method"] = list(spec.method)
    for axis in axes:
        # By their text, since to an estimator 1 and 1.0 can mean different things.
        values = {repr(value := _axis_value(variant, axis)): value for variant in spec.variants}
        grid[axis] = [list(value) if isinstance(value, tuple) else value for value in values.values()]

    shared: dict[str, Any] = {}
    differing = set(axes)
    for cell in plan.cells:
        for name, value in settings(cell).items():
            if shared.setdefault(name, value) != value:
                differing.add(name)
    # What the user gave is kept even where cells resolve it differently.
    first = spec.variants[0]
    given = {f"train.{key}": value for key, value in first.train.model_dump(mode="json", exclude_none=True).items()}
    if first.audit.head_hessian != "auto":
        given["audit.head_hessian"] = first.audit.head_hessian
    if first.audit.example_repeats is not None:
        given["audit.example_repeats"] = first.audit.example_repeats
    kept = {name: value for name, value in shared.items() if not {name, name.rpartition(".")[0]} & differing}
    kept |= {name: value for name, value in given.items() if name not in axes}
    if "model.kind" in axes or "data.kind" in axes:  # one kind's defaults are unknown keys to another
        common = set.intersection(*(_keys(variant) for variant in spec.variants))
        kept = {name: kept[name] for name in kept if name in common or not name.startswith(("model.", "data."))}

    resolved: dict[str, Any] = {"name": spec.name, "data": {}, "model": {}, "grid": grid}
    for name, value in kept.items():
        *sections, key = name.split(".")
        reduce(lambda within, section: within.setdefault(section, {}), sections, resolved)[key] = value
    resolved["resources"] |= spec.resources.model_dump(exclude_none=True)
    if spec.search:
        resolved["search"] = spec.search.model_dump(exclude_none=True)
    if spec.study:
        resolved["study"] = spec.study.model_dump(exclude_none=True)
    if spec.verdict:
        resolved["verdict"] = spec.verdict.as_written()
    if spec.looks:
        resolved["repeats"] = "auto"
        if first.audit.example_repeats is None:  # its default follows the repeats
            resolved["audit"].pop("example_repeats", None)
    return resolved


def _axis_value(variant: Variant, axis: str) -> Any:
    """With a path made absolute, so that the resolved spec runs from anywhere."""
    section, _, key = axis.partition(".")
    return getattr(variant, section).as_given.setting(key) if section in ("data", "model") else variant.axes[axis]


def _keys(variant: Variant) -> set[str]:
    sections = {"data": variant.data.as_given, "model": variant.model.as_given}
    return {f"{section}.{key}" for section, config in sections.items() for key in type(config).model_fields}


def lasting_notes(plan: Plan) -> list[str]:
    """Return the notes on the data and the model, which go wherever the results do."""
    found = [*plan.remarks, *(note for reading in plan.readings.values() for note in reading.notes)]
    found += [note for cell in plan.cells for note in cell.family.notes(cell.recipe, cell.scoring)]
    return list(dict.fromkeys(found))


def notes(plan: Plan) -> list[str]:
    """What may surprise the user about this plan."""
    found = [
        f"{source.config.kind} is not prepared yet, so sizes are the published ones. `run` unpacks or downloads it."
        for source in plan.absent
    ]
    found += lasting_notes(plan)
    methods = defaultdict(set)
    given, effective = set(), set()
    for cell in plan.cells:
        if cell.recipe.epsilon:
            methods[cell.recipe_key].add(cell.axes["method"])
        in_force = _train_settings(cell)
        for key, value in cell.variant.train.model_dump(exclude_none=True).items():
            given.add((key, value))
            # These two are tidied before use, and no IRFIL updates is what a baseline asks for.
            tidied = key in ("audit_epochs", "irfil_attribute") and key in in_force
            if in_force.get(key) == value or tidied or key == "irfil":
                effective.add((key, value))
        audit = cell.variant.audit
        if audit.references and not audit.references_used:
            found.append("audit.references has no effect: no attack in audit.attacks uses them.")
        found += [FLAGS[flag].text for flag in cell.family.flags(cell.recipe)]
        skipped = [name for name in audit.attacks if name not in cell.attacks]
        found += [f"{name} doesn't apply to {cell.variant.model.kind}, and is left empty." for name in skipped]
        obstacle = cell.family.fil_obstacle(cell.recipe, cell.scoring)
        if obstacle and cell.family.fil_kind(cell.recipe, cell.scoring) in ("exact", "proxy"):
            found.append(f"At n = {cell.recipe.n:,}: {FLAGS[obstacle].text}")
    if len({_hessian(cell) for cell in plan.cells if cell.variant.audit.head_hessian == "auto"} - {None}) > 1:
        found.append(
            "Some cells' FIL uses the full Hessian and others' the factored one, and their scales differ. "
            "For one estimator throughout, set audit.head_hessian to kronecker."
        )
    if plan.spec.mixed_by_default and len({settings(cell).get("train.precision") for cell in plan.cells} - {None}) > 1:
        found.append("Some cells train in bf16 and others in fp32. For one precision throughout, set train.precision.")
    for sharing in methods.values():
        if len(sharing) > 1:
            found.append(f"{' and '.join(sorted(sharing))} find the same worst case here, so they share one model.")
    found += [f"train.{key} has no effect on any cell of this sweep." for key, _ in sorted(given - effective)]
    if plan.spec.verdict and not plan.pairs:
        found.append(NOTHING_TO_JUDGE)
    return list(dict.fromkeys(found))


def begin(ledger: Ledger, plan: Plan) -> None:
    """Enter the sweep and its cells. A search's cells are entered later, as it picks them."""
    audited, revised, details = ledger.audit_keys(), ledger.audit_keys(RECORD_VERSION), ledger.keys("details")
    signals, weights = ledger.keys("signals"), ledger.keys("weights")

    def lacks_files(cell: Cell) -> bool:
        """A cell whose files were deleted is made again whole, so that its row and its examples always agree."""
        has_files = all(unit.signals_key in signals and unit.weights_key in weights for unit in cell.units())
        return not has_files or cell.audit_key not in details

    for cell in plan.cells:
        stored = [each for each in map(cell.at, plan.spec.looks or [cell.variant.repeats]) if each.audit_key in audited]
        if any(map(lacks_files, stored)):
            ledger.drop_audits(each.audit_key for each in stored)
    # Other sweeps may show an old audit too, so only those are dropped that this run is sure to make again.
    if not plan.picks_its_cells:
        ledger.drop_audits({cell.audit_key for cell in plan.cells} & (audited - revised))
    ledger.save({("names", each.config.names_key): each.names for each in plan.readings.values()}, {})
    ledger.save_notes(plan.sweep_id, lasting_notes(plan))
    packages = (*_PACKAGES, "optuna") if plan.picks_its_cells else _PACKAGES
    versions = {"python": platform.python_version(), **{name: metadata.version(name) for name in packages}}
    record = SweepRecord(plan.sweep_id, plan.spec.name, resolved_spec(plan), versions, "running")
    ledger.begin_sweep(record, new_cells(plan, () if plan.picks_its_cells else range(len(plan.cells))))


def new_cells(plan: Plan, positions: Iterable[int]) -> Iterator[NewCell]:
    for position in positions:
        yield entry(plan, position, plan.cells[position], is_final=not plan.spec.looks)


def entry(plan: Plan, position: int, cell: Cell, is_final: bool) -> NewCell:
    """Return the cell's row in the ledger. While it may still get more repeats it names no audit, and so is pending."""
    looks = [[repeats, cell.at(repeats).audit_key] for repeats in plan.spec.looks]
    body = {"name": cell.name, "axes": cell.axes, "settings": settings(cell), "facts": facts(cell)}
    return position, cell.audit_key if is_final else "", body | {"stems": cell.stems, "looks": looks}
