"""Arrays and image folders."""

import io
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import sparse

from leakgrid import InputError
from leakgrid_workers.data.own.config import FileData
from leakgrid_workers.data.own.files import read_own
from leakgrid_workers.data.own.names import Names

PIXELS = np.random.default_rng(0).integers(256, size=(12, 6, 5, 3), dtype=np.uint8)
Y = np.arange(12) % 2


@pytest.fixture
def read(tmp_path):
    def read(settings=None, **arrays):
        np.savez(tmp_path / "data.npz", **{"x": PIXELS, "y": Y} | arrays)
        return read_own(FileData(path=tmp_path / "data.npz", **settings or {}), {})

    return read


def test_images_are_the_same_in_either_layout_and_type(read):
    expected = PIXELS.transpose(0, 3, 1, 2)
    for x in (PIXELS, expected, PIXELS / 255):
        pool = read(x=x).pool
        np.testing.assert_allclose(pool.stored / pool.peak, expected / 255, atol=1e-7)
    assert read(x=PIXELS[..., 0]).config.input_shape == (1, 6, 5)
    assert read({"channels": "last"}, x=PIXELS[:, :3]).config.input_shape == (3, 3, 5)


def test_labels_and_ids_may_be_text(read):
    found = read({"id": "name"}, y=np.array([b"dog", b"cat"] * 6), name=np.array([f"{k:03}" for k in range(12)]))
    names = Names.unpacked(found.names)
    assert (names.classes, names.ids[7], list(found.pool.labels[:2])) == (["cat", "dog"], "007", [1, 0])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": PIXELS / 10}, "floats from 0 to 1"),
        ({"x": np.full((12, 6, 5), np.nan)}, "floats from 0 to 1"),
        ({"x": PIXELS[:, :3]}, "data.channels"),
        ({"x": Y}, "rows of numbers, or images"),
        ({"y": Y[:5]}, "one value for each of x's 12 rows"),
        ({"y": np.eye(2)[Y] / 2}, "row 1 of y: a label in several columns must have one 1"),
        ({"y": Y * 0}, "one class only"),
        ({"y": np.where(Y, 1, np.nan)}, "image 1.*missing"),
        ({"y": Y.astype(object)}, "unpickles nothing"),
        ({"x": np.array([[1, np.inf]] * 12)}, "row 1, column 'x1'"),
    ],
)
def test_bad_arrays_are_named(read, arrays, message):
    with pytest.raises(InputError, match=message):
        read(**arrays)


def test_a_huge_array_is_refused_by_its_header(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 99)})
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(InputError, match="which is the limit"):
        read_own(FileData(path=tmp_path / "huge.npz"), {})


def test_pandas_objects_must_line_up():
    given = {"x": pd.DataFrame({"a": range(12)}), "y": pd.Series(Y)[::-1]}
    with pytest.raises(InputError, match="different indexes"):
        read_own(FileData(path="given"), {"given": given})


@pytest.fixture
def folder(tmp_path):
    for index, image in enumerate(PIXELS):
        (path := tmp_path / "train" / ("cat", "Hund")[index // 6] / f"{index:02}.PNG").parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(image).save(path)
    for name in ("cat/._00.png", "cat/Thumbs.db", ".DS_Store"):
        (tmp_path / "train" / name).write_text("no image")
    return tmp_path / "train"


def test_a_folder_gives_its_pixels_classes_and_paths(folder):
    found = read_own(FileData(path=folder), {})
    names = Names.unpacked(found.names)
    for image, label, name in zip(found.pool.stored, found.pool.labels, names.ids, strict=True):
        assert np.array_equal(image.transpose(1, 2, 0), PIXELS[int(name[-6:-4])])
        assert name.startswith(f"train/{names.classes[label]}/")
    assert "Thumbs.db" in found.notes[0]
    with pytest.raises(InputError, match="splits where its classes should be"):
        read_own(FileData(path=folder.parent), {})


def test_splits_by_any_name_are_no_classes_and_their_ids_stay_apart(folder, tmp_path):
    for name in ("first", "second"):
        shutil.copytree(folder, tmp_path / "set" / name)
    with pytest.raises(InputError, match="splits where its classes should be"):
        read_own(FileData(path=tmp_path / "set"), {})
    found = read_own(FileData(path=folder, test=shutil.copytree(folder, tmp_path / "other" / "train")), {})
    assert len(set(Names.unpacked(found.names).ids)) == 24


def test_a_drawing_in_the_alpha_channel_shows(folder):
    Image.fromarray(np.dstack([0 * PIXELS[0], PIXELS[0, ..., 0]])).save(folder / "Hund" / "06.PNG")
    shown = read_own(FileData(path=folder), {}).pool.stored[0, 0]
    np.testing.assert_allclose(shown, 128 * (1 - PIXELS[0, ..., 0] / 255), atol=1)


def test_masked_values_are_missing_and_a_huge_sparse_array_is_refused():
    x = np.ma.masked_equal(np.c_[np.arange(12), Y], 3)
    assert np.isnan(read_own(FileData(path="x", preprocess_on="members"), {"x": {"x": x, "y": Y}}).pool.stored[3, 0])
    with pytest.raises(InputError, match="the limit is"):
        read_own(FileData(path="x"), {"x": {"x": sparse.coo_array((10**6, 10**6)), "y": Y}})


def test_other_sizes_need_a_setting_and_a_broken_image_is_named(folder):
    Image.new("L", (9, 9)).save(folder / "cat" / "big.jpg")
    with pytest.raises(InputError, match=r"big.jpg is 9 × 9.*data.image_size"):
        read_own(FileData(path=folder), {})
    assert read_own(FileData(path=folder, image_size=4), {}).config.input_shape == (3, 4, 4)
    (folder / "cat" / "cut.png").write_bytes((folder / "cat" / "00.PNG").read_bytes()[:80])
    with pytest.raises(InputError, match=r"cut\.png"):
        read_own(FileData(path=folder, image_size=4), {})
