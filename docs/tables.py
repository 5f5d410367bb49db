"""Writes the manual's reference tables from the code. Each stands between `<!-- NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Iterable, Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import typer
import yaml

from leakgrid.cli.commands import app
from leakgrid.spec.sections import KINDS, dotted, plain_sections
from leakgrid_workers.audit.flags import FLAGS, Effect
from leakgrid_workers.families.neural.family import NETWORK_TRAINING
from leakgrid_workers.settings.models import MODEL_KINDS, BuiltIn

Rows = Iterator[Iterable[str]]
_TRAINING = ("epochs", "batch_size", "lr", "schedule", "augment")
_FAIL = (Effect.HIDES, Effect.UNDERSTATES, Effect.DISTORTS, Effect.GIVES_AWAY)


def commands() -> Rows:
    yield "Command", "Does"
    group: Any = typer.main.get_command(app)
    for name, command in sorted(group.commands.items()):
        yield f"`{name}`", command.help.split("\n\n")[0].partition(". ")[0].rstrip(".") + "."


def settings() -> Rows:
    """A default is shown if every kind that has the setting agrees on it."""
    yield "Setting", "Meaning"
    classes = [*((section, cls) for section in KINDS for cls in KINDS[section].values()), *plain_sections().items()]
    defaults: dict[str, set[str]] = {}
    for section, cls in classes:
        for key, field in cls.model_fields.items():
            is_plain = isinstance(field.default, int | float | str)
            defaults.setdefault(dotted(section, key), set()).add(_written(field.default) if is_plain else "")
    said = yaml.safe_load((resources.files("leakgrid.spec") / "descriptions.yaml").read_text("utf-8"))
    for name, text in said.items():
        if "." in name or name in ("name", *defaults):
            first, *others = defaults.get(name, [""])
            yield f"`{name}`" + f" ({first})" * bool(first and not others), text


def flags() -> Rows:
    yield "Flag", "Meaning"
    for name, flag in sorted(FLAGS.items()):
        if not name.startswith("no_fil"):
            yield f"**`{name}`**" if flag.effect in _FAIL and name != "below_chance" else f"`{name}`", flag.explanation


def training() -> Rows:
    yield "Network", *(f"`{key}`" for key in _TRAINING)
    for name, kind in MODEL_KINDS.items():
        if issubclass(kind, BuiltIn):
            defaults = {"augment": False} | NETWORK_TRAINING | kind.DEFAULT_TRAINING
            yield f"`{name}`", *(_written(defaults[key]) for key in _TRAINING)


def _written(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def filled(page: str) -> str:
    def table(found: re.Match[str]) -> str:
        header, *rows = ([*row] for row in _TABLES[found[1]]())
        lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
        return "\n".join([f"<!-- {found[1]} -->", lines[0], "|---" * len(header) + "|", *lines[1:], "<!-- end -->"])

    return re.sub(r"<!-- (\w+) -->.*?<!-- end -->", table, page, flags=re.S)


_TABLES = {each.__name__: each for each in (commands, settings, flags, training)}

if __name__ == "__main__":
    for path in Path(__file__).parent.glob("*.md"):
        path.write_text(filled(path.read_text("utf-8")), "utf-8")
