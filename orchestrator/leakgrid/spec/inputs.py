"""Opening what a spec points to: its data, and any model of the user's own.

A child process runs the model's trial batch, so the user's code never runs in the caller's own.
"""

import hashlib
import json
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from leakgrid.spec.document import Document
from leakgrid.store.home import Home
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.base.fields import Config
from leakgrid_workers.data.config import DataConfig
from leakgrid_workers.data.own.config import FileData
from leakgrid_workers.data.rows import Source
from leakgrid_workers.data.samples import Sample, sample_of
from leakgrid_workers.data.sources import open_source
from leakgrid_workers.settings.own_models import (
    Backbone,
    FrozenBackbone,
    OwnEstimator,
    OwnModel,
    OwnNetwork,
    OwnSettings,
    PythonModel,
    own_objection,
)
from leakgrid_workers.user_code.code import Code
from leakgrid_workers.user_code.pickles import steady
from leakgrid_workers.user_code.weights import read_weights

if TYPE_CHECKING:
    from leakgrid_workers.data.own.files import Reading

Points = list[tuple[dict[str, Any], Any]]
TRIAL_SECONDS = 600


@dataclass
class Inputs:
    home: Home
    sources: dict[DataConfig, Source] = field(default_factory=dict)
    readings: dict[DataConfig, "Reading"] = field(default_factory=dict)
    attachments: dict[str, bytes] = field(default_factory=dict)
    """Large files that models need, by `ModelConfig.attachment`."""
    opened: dict[Config, Any] = field(default_factory=dict)
    """What the user's own data and models turned out to be, by their settings. A submission brings these with it."""

    def source(self, data: DataConfig) -> Source:
        if data not in self.sources:
            self.sources[data] = open_source(data, self.home.data_folders)
        return self.sources[data]

    def read_data(self, document: Document, points: Points, by: Sequence[str]) -> Points:
        """With each `FileData` replaced by what it turns out to be. Those that can't be read are reported."""
        found = []
        for labels, config in points:
            if isinstance(config, FileData):
                from leakgrid_workers.data.own.remedies import read_or_explain  # slow to import

                places = {key: _absolute(document, "data", key, getattr(config, key)) for key in ("path", "test")}
                try:
                    if config not in self.opened:
                        self.opened[config] = read_or_explain(config.model_copy(update=places), document.objects, by)
                except InputError as error:
                    document.report(("data",), str(error))
                    continue
                reading = self.opened[config]
                config = reading.config
                self.readings[config], self.sources[config] = reading, reading.pool
            found.append((labels, config))
        return found

    def try_models(self, document: Document, points: Points, data: Sequence[DataConfig]) -> Points:
        """Likewise for models that are not built in, each of which gets a trial batch."""
        found = []
        for labels, config in points:
            if isinstance(config, OwnSettings):
                objections = [f"{config.kind} {why}." for each in data if (why := own_objection(config, each))]
                for objection in objections:
                    document.report(("model", "kind"), objection)
                if objections or not data:
                    continue
                try:
                    if config not in self.opened:
                        self.opened[config] = try_model(
                            *_located(document, config), self._samples(data), document.objects
                        )
                except InputError as error:
                    document.report(("model",), str(error))
                    continue
                config, attachment = self.opened[config]
                if config.attachment:
                    self.attachments[config.attachment] = attachment
            found.append((labels, config))
        return found

    def _samples(self, data: Sequence[DataConfig]) -> list[Sample]:
        """One for each shape of inputs and outputs."""
        by_shapes = {(each.input_shape, each.outputs): each for each in data}
        return [sample_of(each, self.source(each)) for each in by_shapes.values()]


def _located(document: Document, config: OwnSettings) -> tuple[OwnSettings, Path]:
    """With absolute paths, and the folder in which a module is looked for first."""
    update = {}
    if isinstance(config, Backbone):
        update["weights"] = _absolute(document, "model", "weights", config.weights)
    for key, function in config.functions.items() if isinstance(config, PythonModel) else ():
        place, _, name = function.rpartition(":")
        if place.endswith(".py"):
            update[key] = f"{_absolute(document, 'model', key, place)}:{name}"
    return config.model_copy(update=update), _base(document, "model", "factory")


def _absolute(document: Document, section: str, key: str, place: str | None) -> str | None:
    if place is None or place in document.objects:
        return place
    if place.startswith("<") and place.endswith(" in memory>"):
        raise InputError(
            f"{section}.{key} was given from Python, and was not saved. Run that code again, or name a file."
        )
    return str(_base(document, section, key) / Path(place).expanduser())


def _base(document: Document, section: str, key: str) -> Path:
    """A path is relative to where it was written: the spec, or for --set the shell."""
    axis = f"{section}.{key}"
    candidates = (
        [("grid", axis), ("grid",)] if axis in (document.values.get("grid") or {}) else [(section, key), (section,)]
    )
    place = next((document.places[path] for path in candidates if path in document.places), "")
    return document.shell_folder if place == "--set" else document.folder


def try_model(
    settings: OwnSettings, folder: Path, samples: list[Sample], objects: Mapping[str, Any]
) -> tuple[OwnModel, bytes]:
    """The model as a recipe holds it, and its weights if it has any."""
    weights = read_weights(Path(settings.weights)) if isinstance(settings, Backbone) else b""
    functions = settings.functions.values() if isinstance(settings, PythonModel) else ()
    located = [_target(function, folder, objects) for function in functions]
    targets, search_path = [target for target, _ in located], [entry for _, path in located for entry in path]
    code = Code(targets[0], loop=targets[1] if len(targets) > 1 else None) if targets else None
    trial = "leakgrid_workers.networks.own.trial:try_model"
    trials, code, code_digest = run_apart(trial, settings, code, search_path, samples, weights)

    described = [settings.model_dump(mode="json", exclude={"factory", "fit", "weights"}), code_digest]
    content = b"\0".join(each.encode() if isinstance(each, str) else steady(each) for each in targets) or weights
    identity = hashlib.sha256(json.dumps(described, sort_keys=True).encode() + content).hexdigest()[:32]
    fields = {"kind": settings.kind, "identity": identity, "settings": settings, "trials": trials, "code": code}
    if isinstance(settings, Backbone):
        return FrozenBackbone(**fields, l2=settings.l2, intercept=settings.intercept), weights
    return (OwnEstimator if isinstance(settings, PythonModel) and not settings.factory else OwnNetwork)(**fields), b""


def _target(function: str, folder: Path, objects: Mapping[str, Any]) -> tuple[str | bytes, list[str]]:
    """The function as `Code` names it, and where its imports are looked for."""
    callers = [str(Path(entry).absolute()) for entry in sys.path]
    if function in objects:
        import cloudpickle

        try:
            return cloudpickle.dumps(objects[function]), callers
        except Exception as error:
            raise InputError(f"{function} can't be sent to workers ({error}). Move it to a file.") from None
    place, _, name = function.rpartition(":")
    if not place or place == "__main__":
        raise InputError(f"{function} is not in a file. Give the function itself, or write my_nets.py:build.")
    if not place.endswith(".py"):
        return function, [str(folder), *callers]
    if not (file := Path(place)).is_file():
        raise InputError(f"There is no file {file}.")
    parts, root = [] if file.stem == "__init__" else [file.stem], file.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():  # so that relative imports work
        parts, root = [root.name, *parts], root.parent
    return f"{'.'.join(parts)}:{name}", [str(root), str(file.parent), str(folder), *callers]


def run_apart(target: str, *arguments: Any) -> Any:
    """Call the function MODULE:NAME in a process of its own."""
    with tempfile.TemporaryDirectory(prefix="leakgrid-") as scratch:
        with (file := Path(scratch) / "request").open("wb") as request:
            pickle.dump((target, arguments), request, pickle.HIGHEST_PROTOCOL)
        status, said = _start(file)
        if not (answer_file := file.with_name("answer")).exists():
            raise InputError(f"The model's trial batch ended its process, with status {status}. {said[-500:]}".strip())
        answer = pickle.loads(answer_file.read_bytes())
    if isinstance(answer, str):
        raise InputError(answer)
    return answer


def _start(request: Path) -> tuple[int, str]:
    """Run the trial's process, and return its exit status and its standard error."""
    command = [sys.executable, "-m", "leakgrid_workers.user_code.apart", str(request)]
    try:
        # From an empty folder, as on a worker, so that a relative path fails here and not mid-sweep.
        done = subprocess.run(command, cwd=request.parent, input=b"", capture_output=True, timeout=TRIAL_SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError(f"The model was not built within {TRIAL_SECONDS} s. Does importing it train it?") from None
    return done.returncode, done.stderr.decode(errors="replace")
