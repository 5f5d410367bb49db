"""A sweep's cells in the theory's terms."""

from dataclasses import asdict
from typing import Any, get_args

from scipy.special import stdtrit

from leakgrid.store.records import AuditRecord, CellRecord
from leakgrid_theory import Measurement
from leakgrid_theory._overlay import Metric, predict
from leakgrid_theory.tables import Model
from leakgrid_workers.audit.flags import Effect, with_effect

HAYES_MODEL = "linear_loss"
"""The one kind of model that the theory is about. Its family can't say so, since it must not know the theory."""
MEMBERSHIP = ("membership_accuracy", "membership_auc")


def model_of(settings: dict[str, Any]) -> Model | None:
    """Return the cell's model in the theory's terms, or None if the theory is not about it."""
    if settings["model.kind"] != HAYES_MODEL:
        return None
    data = {name: settings[f"data.{name}"] for name in ("d", "mu", "sigma")}
    return Model(**data, gamma=settings["model.gamma"], label_noise=settings.get("data.label_noise", 0.0))


def has_leftover_weights(axes: dict[str, Any], settings: dict[str, Any]) -> bool:
    """Whether descent leaves tiny weights where the minimiser has zeros. They leak, and the theory omits them."""
    model, descends = model_of(settings), "train.epochs" in settings
    return bool(model and descends and axes["epsilon"] > model.mu * (1 - 2 * model.label_noise) * (1 + 1e-9))


def predicted_membership(axes: dict[str, Any], settings: dict[str, Any], audit: AuditRecord) -> dict[str, Any]:
    """The columns of a finished cell's row that predict its attacks."""
    if not (model := model_of(settings)):
        return {}
    columns: dict[str, Any] = {}
    for metric in MEMBERSHIP:
        columns[f"theory_{metric}"], note = predict(_measurement(metric, axes, settings["repeats"], audit, model, ""))
    return columns | {"theory_note": note or None}


def measurements(cells: list[CellRecord]) -> list[Measurement]:
    """Of the finished cells that have a theory."""
    return [
        _measurement(metric, cell.axes, cell.settings["repeats"], cell.audit, model, cell.name)
        for cell in cells
        if cell.audit and (model := model_of(cell.settings))
        for metric in get_args(Metric)
    ]


def _measurement(
    metric: Any, axes: dict[str, Any], repeats: int, audit: AuditRecord, model: Model, label: str
) -> Measurement:
    metrics, converged, error = audit.metrics, not with_effect(audit.flags, Effect.OFF_THEORY), None
    if f"{metric}_low" in metrics:
        # An interval may be clipped on one side.
        reach = max(metrics[metric] - metrics[f"{metric}_low"], metrics[f"{metric}_high"] - metrics[metric])
        error = reach / float(stdtrit(repeats - 1, 0.975))
    # Descent always leaves a little bias. A large one is a real departure from the theory.
    bias = abs(metrics.get("descent_bias", 0.0))
    is_small = converged and bias <= model.d * model.gamma * model.sigma / 200
    return Measurement(
        axes["n"],
        axes["epsilon"],
        metrics[metric],
        error,
        metric=metric,
        method=axes["method"],
        repeats=repeats,
        tolerance=bias if is_small and metric == "loss_gap" else 0.0,
        converged=converged,
        label=label,
        **asdict(model),
    )
