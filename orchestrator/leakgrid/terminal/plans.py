"""What `leakgrid init` and `leakgrid plan` print."""

import shutil
import sys
import textwrap
from datetime import timedelta
from pathlib import Path
from typing import Any

from leakgrid.plans import description
from leakgrid.plans.plan import Plan
from leakgrid.runs.estimate import estimate
from leakgrid.spec.sources import load
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home
from leakgrid.terminal.hints import command, say_next
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.text import printable

_VALUES_SHOWN = 12
_COLUMNS_SHOWN = 100


def show_draft(data: Path, label: list[str], out: Path | None, overrides: list[str]) -> None:
    from leakgrid.spec.draft import draft  # slow to import

    if out and out.exists():
        raise InputError(f"{out} exists, and has been left as it is. Choose another --out.")
    given = load({"data": {"path": str(data), "label": label}}, overrides).values
    if len(given) > 1 or not isinstance(given["data"], dict):
        raise InputError("Here --set takes only settings of the data, such as data.sheet=2024.")
    found = draft(given["data"], (out.parent if out else Path()).absolute())
    for change in found.changes:
        print(printable(change), file=sys.stderr)
    if not out:
        print(found.text, end="")
        say_next(f"save this with --out spec.yaml, and then {command(None, 'run', 'spec.yaml')}")
        return
    try:
        out.write_text(found.text, "utf-8")
    except OSError as error:
        raise InputError(f"Can't write {out}: {error.strerror}.") from None
    print(f"Wrote {out}. Read its comments.", file=sys.stderr)
    say_next(command(None, "run", str(out)))


def summarise(plan: Plan, home: Home, with_estimate: bool = False) -> dict[str, Any]:
    with open_ledger(home) as ledger:
        stored = ledger.keys("weights")
    most = plan.at_most() if plan.spec.looks else plan
    guess = estimate(plan, most, home) if with_estimate else None
    return {
        "name": plan.spec.name,
        "cells": len(plan.cells),
        "models": sum(plan.models.values()),
        "most_models": sum(most.models.values()),
        "cached_models": None if plan.absent else sum(plan.models[key] for key in stored & plan.models.keys()),
        "notes": description.notes(plan),
        "data": [
            {
                "path": reading.config.settings.path,
                "rows": reading.pool.description,
                "epsilon": reading.config.epsilon_unit,
                "columns": reading.columns,
            }
            for reading in plan.readings.values()
        ],
        "spec": description.resolved_spec(plan),
        **({"estimate": guess} if guess else {}),
    }


def print_plan(summary: dict[str, Any]) -> None:
    spec, cached = summary["spec"], summary["cached_models"]
    at_least = "at least " * (spec.get("repeats") == "auto")
    print(f"The spec is sound. Its cells need {at_least}{summary['models']:,} models.\n")
    lines = {"name": summary["name"]}
    for section in ("data", "model", "train", "audit", "release", "search", "verdict"):
        if spec.get(section):
            lines[section] = ", ".join(f"{key}={_show(value)}" for key, value in spec[section].items())
    lines |= {f"grid.{axis}": _show(values)[1:-1] for axis, values in spec["grid"].items()}
    lines |= {key: str(spec[key]) for key in ("repeats", "seed") if key in spec}
    lines["cells"] = f"{summary['cells']:,}"
    lines["models"] = f"{summary['models']:,}, shadows and any references included"
    lines["cached"] = (
        "unknown" if cached is None else f"{cached:,}, which leaves {summary['models'] - cached:,} to train"
    )
    if spec.get("repeats") == "auto":
        lines["models"] = f"at least {summary['models']:,} and at most {summary['most_models']:,}, references included"
        lines["cached"] += "" if cached is None else " before the first look"
    if guess := summary.get("estimate"):
        cost = _cost(guess["seconds"], guess["bytes"])
        if spec.get("repeats") == "auto":
            cost = f"{cost} at least, and {_cost(guess['most_seconds'], guess['most_bytes'])} at most"
        where = f"{guess['workers']} at once on this machine's {guess['device']}"
        lines["estimate"] = f"{cost}, with {where}. It is a guess from a few timed steps."
    for label, text in lines.items():
        _print_beside(f"{label:<{max(map(len, lines))}}  ", text)
    for data in summary["data"]:
        _print_columns(data)
    for note in summary["notes"]:
        _print_beside("Note: ", note)


def _print_beside(label: str, text: str) -> None:
    indents: dict[str, Any] = {"initial_indent": printable(label), "subsequent_indent": " " * min(len(label), 32)}
    width = shutil.get_terminal_size().columns
    print(textwrap.fill(printable(text), width, break_long_words=False, break_on_hyphens=False, **indents))


def _cost(seconds: float, size: float) -> str:
    return f"about {timedelta(seconds=round(float(f'{seconds:.2g}')))} and {float(f'{size / 1e6:.2g}'):,.0f} MB"


def _print_columns(data: dict[str, Any]) -> None:
    print()
    _print_beside("", f"{data['path']}: {data['rows']}. {data['epsilon']}.")
    columns = data["columns"][:_COLUMNS_SHOWN]
    for column in columns:
        missing = f" ({column['missing']:,} missing)" if column["missing"] else ""
        width = min(max(len(each["name"]) for each in columns), 28)
        _print_beside(f"  {column['name']:<{width}}  ", f"{column['read_as']}{missing}")
    if len(data["columns"]) > len(columns):
        print(f"  and {len(data['columns']) - len(columns):,} more, which --format json lists")


def _show(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_show(each)}' for key, each in value.items())}}}"
    if isinstance(value, list):
        more = f", and {len(value) - _VALUES_SHOWN:,} more" if len(value) > _VALUES_SHOWN else ""
        return f"[{', '.join(map(_show, value[:_VALUES_SHOWN]))}{more}]"
    if isinstance(value, float):
        return f"{value:.4g}"
    return str(value).lower() if isinstance(value, bool | None) else str(value)
