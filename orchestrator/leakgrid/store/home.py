"""Where leakgrid keeps what it stores, and where it looks for data."""

import contextlib
import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from leakgrid_workers.base.errors import InputError

PathLike = str | os.PathLike[str]

ADDRESS_VARIABLE = "LEAKGRID_ADDRESS"
"""Points commands at a cluster's home instead."""

ROWS_VARIABLE = "LEAKGRID_MLFLOW_ROWS"
"""Set to true, it has MLflow get the rows of a user's own data."""

_FOLDERS = ("locks", "logs", "store", "sweeps", "confidential", "checkpoints", "progress", "mlflow-artifacts")
_OTHER_ENTRIES = ("ledger.db", "ledger.partial", "mlflow.db", "ray-token", "stack.json")


@dataclass(frozen=True)
class Home:
    path: Path
    data_dir: Path | None = None

    @classmethod
    def locate(cls, home: PathLike | None = None, data_dir: PathLike | None = None) -> Self:
        """Arguments win over the environment. Nothing is created."""
        path = Path(home or os.environ.get("LEAKGRID_HOME") or ".leakgrid").expanduser().resolve()
        if path.exists() and not path.is_dir():
            raise InputError(f"The home {path} is not a folder.")
        if re.search(r"\?|%[0-9a-fA-F]{2}", str(path)):
            raise InputError(f"MLflow would read the ? or % in {path} as part of a URL. Choose another --home.")
        data_dir = data_dir or os.environ.get("LEAKGRID_DATA_DIR")
        return cls(path, Path(data_dir).expanduser().resolve() if data_dir else None)

    def create(self) -> None:
        try:
            # Weights and per-example losses are exactly what leaks, so only the owner may read them.
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            for folder in _FOLDERS:
                (self.path / folder).mkdir(mode=0o700, exist_ok=True)
            # A folder that has other uses keeps its own permissions, and then only leakgrid's entries are closed.
            entries = [entry for entry in self.path.iterdir() if entry.name != ".gitignore"]
            ours = [
                entry for entry in entries if entry.name in (*_FOLDERS, "data") or entry.name.startswith(_OTHER_ENTRIES)
            ]
            is_ours = len(ours) == len(entries) and not self.path.stat().st_mode & stat.S_ISVTX
            for path in [self.path] if is_ours else [entry for entry in ours if entry.name != "data"]:
                with contextlib.suppress(FileNotFoundError, PermissionError):  # a passing file, or another user's
                    path.chmod(stat.S_IMODE(path.stat().st_mode) & ~0o077)
            self._hide_from_git(is_ours)
        except OSError as error:
            raise InputError(f"Can't write to the home {self.path}: {error.strerror}.") from error

    def _hide_from_git(self, is_ours: bool) -> None:
        """List leakgrid's entries by name, so that nothing else that is kept in the folder is ever hidden."""
        file = self.path / ".gitignore"
        listed = file.read_bytes().decode(errors="replace").splitlines() if file.exists() else []
        wanted = [*(f"/{name}/" for name in _FOLDERS), *(f"/{name}*" for name in _OTHER_ENTRIES)]
        wanted += ["/data/"] * is_ours + ["/.gitignore"] * (not listed)
        if missing := [line for line in wanted if line not in listed]:
            with contextlib.suppress(PermissionError), file.open("a") as output:  # it may be another user's
                output.write("\n# leakgrid's home says who was trained on.\n" + "\n".join(missing) + "\n")

    @property
    def data_folders(self) -> list[Path]:
        """Searched in order. Downloads go to the last, because the data directory may be read-only."""
        return [*([self.data_dir] if self.data_dir else []), self.path / "data"]

    def sweep_folder(self, name: str, sweep_id: str) -> Path:
        return self.path / "sweeps" / f"{name.replace(' ', '-')}-{sweep_id[:8]}"

    def confidential_report(self, name: str, sweep_id: str) -> Path:
        return self.path / "confidential" / f"{self.sweep_folder(name, sweep_id).name}.html"

    @property
    def artifacts(self) -> Path:
        return self.path / "mlflow-artifacts"

    @property
    def ray_token(self) -> Path:
        return self.path / "ray-token"

    @property
    def has_tracking_server(self) -> bool:
        return self.tracking_uri.startswith(("http", "databricks"))

    @property
    def publishes_rows(self) -> bool:
        return os.environ.get(ROWS_VARIABLE, "").strip().lower() in ("1", "true", "yes")

    @property
    def tracking_uri(self) -> str:
        """MLFLOW_TRACKING_URI, with any path in it made absolute, or the database in the home."""
        uri = os.environ.get("MLFLOW_TRACKING_URI")
        if not uri:
            return f"sqlite:///{self.path / 'mlflow.db'}"
        if uri.startswith("sqlite:///"):
            return f"sqlite:///{Path(uri.removeprefix('sqlite:///')).resolve()}"
        return uri if ":" in uri or uri == "databricks" else str(Path(uri).resolve())
