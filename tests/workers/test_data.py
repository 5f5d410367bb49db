import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import write_cifar, write_mnist
from leakgrid_workers.base.errors import InputError
from leakgrid_workers.data.config import Gaussian
from leakgrid_workers.data.images import Cifar10, Cifar100, Digits, Mnist
from leakgrid_workers.data.sources import open_source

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


def test_cifar10_files_are_not_mistaken_for_cifar100(tmp_path):
    write_cifar(tmp_path)
    with pytest.raises(InputError, match="stop at 9"):
        open_source(Cifar100(), [tmp_path / "cifar10"])


@pytest.mark.parametrize(
    ("place", "suffix", "zipped"), [("mnist", ".gz", True), ("MNIST/raw", "", False), (".", ".gz", False)]
)
@pytest.mark.usefixtures("made_up_mnist")
def test_mnist_reads_the_same_from_idx_files_as_from_arrays(tmp_path, place, suffix, zipped):
    x, y = write_mnist(tmp_path / "idx" / place, suffix, zipped)
    for name in ("train", "test"):
        np.savez(tmp_path / f"{name}.npz", x=x, y=y)
    from_idx = open_source(Mnist(), [tmp_path / "idx"])
    np.testing.assert_array_equal(from_idx.stored[:20, 0], x)
    assert from_idx.fingerprint == open_source(Mnist(), [tmp_path]).fingerprint


def test_other_images_in_mnists_files_are_refused(tmp_path):
    """Fashion-MNIST and KMNIST have the same file names, shapes and counts."""
    write_mnist(tmp_path / "idx")
    with pytest.raises(InputError, match=r"train-images.*not MNIST's.*kind: file"):
        open_source(Mnist(), [tmp_path / "idx"])
    for name, count in (("train", 60_000), ("test", 10_000)):
        np.savez(tmp_path / f"{name}.npz", x=np.ones((count, 28, 28), np.uint8), y=np.arange(count) % 10)
    with pytest.raises(InputError, match=r"train\.npz.*not MNIST's"):
        open_source(Mnist(), [tmp_path])


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("damage", [lambda content: content[:-9], lambda content: b"<html>", lambda content: b""])
@pytest.mark.usefixtures("made_up_mnist")
def test_a_damaged_idx_file_is_named(tmp_path, damage, zipped):
    write_mnist(tmp_path, ".gz", zipped)
    path = tmp_path / "t10k-images-idx3-ubyte.gz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"Can't read .*t10k-images"):
        open_source(Mnist(), [tmp_path])


def test_real_mnist_and_cifar100(real_data):
    mnist = open_source(Mnist(split="fixed"), [real_data])
    assert (mnist.train_rows, len(mnist.labels), *mnist.labels[:5]) == (60_000, 70_000, 5, 0, 4, 1, 9)
    assert mnist.stored[:60_000].mean() / 255 == pytest.approx(0.1307, abs=1e-4)
    assert len(set(open_source(Cifar100(), [real_data]).labels)) == 100
