"""Fetching a published data set, checked against its checksums."""

import contextlib
import sys
import tempfile
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np

from leakgrid_workers.base.errors import InputError
from leakgrid_workers.data.images import IDX_PARTS, PARTS, Mnist, PublishedImages, layout
from leakgrid_workers.data.sources import Published, places
from leakgrid_workers.data.tables import Table


def download(config: Published, folders: Sequence[Path]) -> None:
    """Write the files under the last folder, which is the only one written to."""
    if isinstance(config, Table):
        _download_table(config, folders)
    else:
        _prepare_images(config, folders)


def _download_table(config: Table, folders: Sequence[Path]) -> None:
    from torch.hub import download_url_to_file

    (target := folders[-1] / config.kind).mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=folders[-1]) as scratch:
            for name, checksum in config.FILES.items():
                download_url_to_file(config.ADDRESS + name, f"{scratch}/{name}", hash_prefix=checksum, progress=False)
            for name in config.FILES:
                Path(scratch, name).replace(target / name)
    except (OSError, RuntimeError, HTTPException) as error:
        raise InputError(
            f"{config.kind} is not in {folders[0]}, and its download failed ({error}).\n"
            f"Put {' and '.join(config.FILES)}, from {config.ADDRESS}, in {folders[0] / config.kind}, "
            "or name another folder with --data-dir."
        ) from error


def _prepare_images(config: PublishedImages, folders: Sequence[Path]) -> None:
    """torchvision checks the publisher's checksums before it unpickles anything."""
    import torchvision

    dataset, target = getattr(torchvision.datasets, config.TORCHVISION_NAME), folders[-1] / config.kind
    target.mkdir(parents=True, exist_ok=True)
    # MNIST's own files need no preparing, so they are never at hand here.
    names = [] if isinstance(config, Mnist) else [dataset.base_folder, dataset.filename]
    at_hand = [place / name for place in places(config, folders) for name in names if (place / name).exists()]
    with tempfile.TemporaryDirectory(dir=target) as scratch, contextlib.redirect_stdout(sys.stderr):
        parts = _unpack(dataset, at_hand[0], scratch) if at_hand else _fetch(config, dataset, folders[0], scratch)
        for name, part in zip(PARTS, parts, strict=True):
            np.savez(Path(scratch, name), x=np.asarray(part.data), y=np.asarray(part.targets))
        for name in PARTS:
            Path(scratch, name).replace(target / name)


def _unpack(dataset: Any, path: Path, scratch: str) -> list[Any]:
    from torchvision.datasets.utils import check_integrity, extract_archive

    try:
        if path.is_file():
            if not check_integrity(path, dataset.tgz_md5):
                raise RuntimeError("checksum mismatch")
            extract_archive(path, scratch)
        return [dataset(scratch if path.is_file() else path.parent, train=train) for train in (True, False)]
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"{path} is incomplete or doesn't match the publisher's checksums. Fetch it again, or remove it."
        ) from error


def _fetch(config: PublishedImages, dataset: Any, folder: Path, scratch: str) -> list[Any]:
    try:
        return [dataset(scratch, train=train, download=True) for train in (True, False)]
    except (OSError, RuntimeError, HTTPException) as error:
        if isinstance(config, Mnist):
            own = ", ".join(f"{name}.gz" for part in IDX_PARTS for name in part)
        else:
            own = f"{dataset.filename}, or the {dataset.base_folder} folder in it"
        raise InputError(
            f"{config.kind} is not in {folder}, and its download failed ({' '.join(str(error).split())}).\n"
            f"Put {' and '.join(PARTS)} in {folder / config.kind}, or name another folder with --data-dir. "
            f"Each holds {layout(config)}.\nOr put the publisher's files there: {own}."
        ) from error
