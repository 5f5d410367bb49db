import functools
import hashlib
import http.server
import pickle
import socket
import tarfile
import threading

import numpy as np
import pytest
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from helpers import write_cifar
from leakgrid_workers.data.config import Cifar10, Digits, Gaussian
from leakgrid_workers.data.loading import Absent, download, open_source
from leakgrid_workers.errors import InputError

DIGITS = open_source(Digits(), [])


@given(n=st.integers(1, 1796), seed=st.integers(0, 99), pair=st.integers(0, 9))
def test_partners_share_as_few_rows_as_the_data_allow(n, seed, pair):
    first, second = (DIGITS.draw(seed, n, 2 * pair + which) for which in (0, 1))
    size = min(2 * n, 1797)
    assert len(set(first.ids)) == len(set(second.ids)) == size
    shared = len(set(first.ids) & set(second.ids))
    assert shared == max(0, 2 * size - 1797)
    assert first.shadow_overlap == second.shadow_overlap == shared / size
    assert len(set(first.ids[:n]) & set(second.ids[:n])) == max(0, 2 * n - 1797)


def test_each_pair_and_each_seed_draws_new_non_members():
    drawn = [frozenset(DIGITS.draw(seed, 50, repeat).ids[50:]) for seed in (0, 1) for repeat in (0, 2)]
    assert len(set(drawn)) == 4
    assert frozenset(DIGITS.draw(0, 50, 0).ids[50:]) == drawn[0]


def test_ids_and_labels_are_those_of_the_whole_data_set():
    from sklearn.datasets import load_digits

    rows = open_source(Digits(classes=[8, 3]), []).draw(0, 40, 0)
    np.testing.assert_array_equal(rows.flat() * 16, load_digits().data[rows.ids])
    np.testing.assert_array_equal(rows.labels, load_digits().target[rows.ids])
    np.testing.assert_array_equal(rows.y, rows.labels == 8)


def test_gaussian_rows_have_the_stated_distribution():
    rows = open_source(Gaussian(d=50, mu=0.5, sigma=2), []).draw(0, 2000, 0)
    signed = rows.stored * rows.labels[:, None]
    assert (signed.mean(), signed.std(), rows.y.mean()) == pytest.approx((0.5, 2, 0.5), abs=0.03)


def test_a_fixed_split_keeps_test_rows_out_of_training(tmp_path):
    write_cifar(tmp_path, train=60, test=20)
    source = open_source(Cifar10(split="fixed"), [tmp_path])
    rows = source.draw(0, 30, 1)
    assert source.max_n == 60
    assert rows.ids[:30].max() < 60
    assert sorted(rows.ids[30:]) == list(range(60, 80))


def test_images_keep_their_pixels_and_channels(tmp_path):
    write_cifar(tmp_path)
    rows = open_source(Cifar10(split="fixed"), [tmp_path]).draw(0, 1, 0)
    original = np.load(tmp_path / "cifar10" / "train.npz")["x"][rows.ids[0]]
    assert rows.stored[0, 2, 5, 7] == original[5, 7, 2]
    assert rows.stored[0, 0].tolist() == original[:, :, 0].tolist()


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": np.zeros((4, 32, 32, 3)), "y": np.arange(4)}, "x is float64"),
        ({"x": np.zeros((4, 3, 32, 32), np.uint8), "y": np.arange(4)}, r"shape \(4, 3, 32, 32\)"),
        ({"x": np.zeros((4, 32, 32, 3), np.uint8), "y": np.arange(3)}, "for 4 images"),
        ({"x": np.zeros((4, 32, 32, 3), np.uint8), "y": np.arange(4) + 90}, "runs from 90 to 93"),
        ({"x": np.array([{}], dtype=object), "y": np.arange(1)}, "Can't read"),
        ({"images": np.zeros(1)}, "Can't read"),
    ],
)
def test_a_wrong_file_is_named_with_its_fault(tmp_path, arrays, cause):
    write_cifar(tmp_path)
    np.savez(tmp_path / "cifar10" / "test.npz", **arrays)
    with pytest.raises(InputError, match=cause) as caught:
        open_source(Cifar10(), [tmp_path])
    assert "test.npz" in str(caught.value)


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(path.read_bytes()[:999]), lambda path: path.unlink()])
def test_a_truncated_or_missing_part_is_refused(tmp_path, damage):
    write_cifar(tmp_path)
    damage(tmp_path / "cifar10" / "train.npz")
    with pytest.raises(InputError, match=r"train\.npz"):
        open_source(Cifar10(), [tmp_path])


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """A loopback server with a tiny archive in the publisher's layout, which torchvision is pointed at."""
    folder = tmp_path / "site" / "cifar-10-batches-py"
    folder.mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(256, size=(20, 3072), dtype=np.uint8)
    batch = {"data": pixels, "labels": [index % 10 for index in range(20)]}
    for name, content in {"data_batch_1": batch, "test_batch": batch, "batches.meta": {"label_names": []}}.items():
        (folder / name).write_bytes(pickle.dumps(content))
    with tarfile.open(folder.parent / "cifar.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)

    def md5(path):
        return hashlib.md5(path.read_bytes()).hexdigest()

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        for name, value in {
            "url": f"http://127.0.0.1:{server.server_port}/cifar.tar.gz",
            "tgz_md5": md5(folder.parent / "cifar.tar.gz"),
            "train_list": [["data_batch_1", md5(folder / "data_batch_1")]],
            "test_list": [["test_batch", md5(folder / "test_batch")]],
            "meta": {"filename": "batches.meta", "key": "label_names", "md5": md5(folder / "batches.meta")},
        }.items():
            monkeypatch.setattr(torchvision.datasets.CIFAR10, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever).start()
        yield pixels
        server.shutdown()


def test_a_download_goes_to_the_last_folder(tmp_path, publisher):
    folders = [tmp_path / "read-only", tmp_path / "home"]
    assert isinstance(open_source(Cifar10(), folders), Absent)
    download(Cifar10(), folders)
    np.testing.assert_array_equal(open_source(Cifar10(), folders).stored[:20].reshape(20, -1), publisher)
    assert not folders[0].exists()


def test_a_failed_download_says_what_to_put_where(tmp_path, publisher, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(torchvision.datasets.CIFAR10, "url", f"http://127.0.0.1:{closed.getsockname()[1]}/x")
        with pytest.raises(InputError, match=r"Put train\.npz and test\.npz in .*cifar10"):
            download(Cifar10(), [tmp_path])
