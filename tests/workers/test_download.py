"""torchvision is pointed at a loopback server that has tiny files in each publisher's layout."""

import functools
import hashlib
import http.server
import pickle
import shutil
import tarfile
import threading

import numpy as np
import pytest
from torchvision import datasets

from helpers import write_mnist
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.data.download import download
from leakgrid_workers.data.images import Cifar10, Cifar100, Mnist
from leakgrid_workers.data.sources import Absent, open_source
from leakgrid_workers.data.tables import Iwpc

PIXELS = np.random.default_rng(0).integers(256, size=(30, 3072), dtype=np.uint8)
EACH = pytest.mark.parametrize("config", [Cifar10(), Cifar100(), Mnist()], ids=lambda config: config.kind)


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def publish_cifar(dataset, site, address):
    folder, meta = site / dataset.base_folder, dataset.meta
    folder.mkdir()
    labels = {"labels": list(range(10)) * 3} if dataset is datasets.CIFAR10 else {"fine_labels": list(range(70, 100))}
    for name, content in {"batch": {"data": PIXELS, **labels}, meta["filename"]: {meta["key"]: []}}.items():
        (folder / name).write_bytes(pickle.dumps(content))
    with tarfile.open(site / dataset.filename, "w:gz") as archive:
        archive.add(folder, folder.name)
    batches = [["batch", md5(folder / "batch")]]
    return {
        "url": address + dataset.filename,
        "tgz_md5": md5(site / dataset.filename),
        "train_list": batches,
        "test_list": batches,
        "meta": meta | {"md5": md5(folder / meta["filename"])},
    }


@pytest.fixture
def site(tmp_path, monkeypatch, made_up_mnist):
    folder = tmp_path / "site"
    write_mnist(folder)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        address = f"http://127.0.0.1:{server.server_port}/"
        resources = [(name, md5(folder / name)) for name, _ in datasets.MNIST.resources]
        changes = {datasets.MNIST: {"mirrors": [address], "resources": resources}}
        changes |= {each: publish_cifar(each, folder, address) for each in (datasets.CIFAR10, datasets.CIFAR100)}
        for dataset, values in changes.items():
            for name, value in values.items():
                monkeypatch.setattr(dataset, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield folder
        server.shutdown()


@EACH
def test_a_download_goes_to_the_last_folder(tmp_path, site, config):
    folders = [tmp_path / "read-only", tmp_path / "home"]
    assert isinstance(open_source(config, folders), Absent)
    download(config, folders)
    expected = write_mnist(tmp_path / "again")[0] if config.kind == "mnist" else PIXELS
    np.testing.assert_array_equal(open_source(config, folders).stored[: len(expected)].ravel(), expected.ravel())
    assert sorted(path.name for path in (folders[1] / config.kind).iterdir()) == ["test.npz", "train.npz"]
    assert not folders[0].exists()


@EACH
@pytest.mark.parametrize(
    "fault", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes() + b"\0")]
)
def test_a_failed_or_altered_download_says_what_to_put_where(tmp_path, site, config, fault):
    for path in site.glob("*.gz"):
        fault(path)
    with pytest.raises(
        InputError, match=rf"Put train\.npz and test\.npz in .*{config.kind}(.|\n)*publisher's files.*\.gz"
    ):
        download(config, [tmp_path / "home"])
    assert isinstance(open_source(config, [tmp_path / "home"]), Absent)


def test_a_table_is_downloaded_only_if_it_matches_its_checksum(tmp_path, site, monkeypatch):
    text = b"race,age,height,weight,amiodarone,decr,cyp2c9,vkorc1,dose\n" + b"black,1,2,3,0,1,12,TT,4\n" * 2
    (site / "iwpc-scaled.csv").write_bytes(text)
    monkeypatch.setattr(Iwpc, "ADDRESS", datasets.MNIST.mirrors[0])
    with pytest.raises(InputError, match=r"hash(.|\n)*Put iwpc-scaled\.csv"):
        download(Iwpc(), [tmp_path / "home"])
    assert isinstance(open_source(Iwpc(), [tmp_path / "home"]), Absent)
    monkeypatch.setattr(Iwpc, "FILES", {"iwpc-scaled.csv": hashlib.sha256(text).hexdigest()})
    download(Iwpc(), [tmp_path / "home"])
    assert open_source(Iwpc(), [tmp_path / "home"]).labels.tolist() == [4, 4]


@pytest.mark.parametrize("name", ["cifar-100-python", "cifar-100-python.tar.gz"])
def test_the_publishers_files_at_hand_are_checked_and_left_as_they_are(tmp_path, site, name):
    data = tmp_path / "data"
    data.mkdir()
    shutil.move(site / name, data)
    shutil.rmtree(site)
    before = sorted(data.rglob("*"))
    download(Cifar100(), [data, tmp_path / "home"])
    assert open_source(Cifar100(), [data, tmp_path / "home"]).labels[:30].tolist() == list(range(70, 100))
    assert sorted(data.rglob("*")) == before

    file = data / name / "batch" if (data / name).is_dir() else data / name
    file.write_bytes(file.read_bytes() + b"\0")
    with pytest.raises(InputError, match="checksums"):
        download(Cifar100(), [data, tmp_path / "other"])
