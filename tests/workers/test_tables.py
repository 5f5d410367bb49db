"""The published tables, and preprocessing."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

from helpers import write_tables
from leakgrid_workers.base.errors import InputError, NumericalError
from leakgrid_workers.data.images import Digits
from leakgrid_workers.data.sources import open_source
from leakgrid_workers.data.tables import Adult, Iwpc
from leakgrid_workers.data.transforms import preprocess


def test_real_tables_are_read_as_pandas_reads_them(real_data):
    iwpc = pd.read_csv(real_data / "iwpc" / "iwpc-scaled.csv", dtype={"cyp2c9": str})
    files = (
        pd.read_csv(real_data / "adult" / name, header=None, comment="|", skipinitialspace=True, na_values="?")
        for name in Adult.FILES
    )
    adult = pd.concat(files, ignore_index=True).dropna().drop(columns=7)
    adult[5] = np.where(adult[5].str.startswith("Married"), "married", "unmarried")
    for config, table, y in (
        (Iwpc(), iwpc, iwpc["dose"]),
        (Adult(preprocess_on="members"), adult, adult[14].str[0] == ">"),
    ):
        pool = open_source(config, [real_data])
        blocks = [pd.get_dummies(table[[name]], drop_first=True, dtype=float) for name in table.columns[:-1]]
        np.testing.assert_allclose(pool.stored, np.hstack(blocks), rtol=1e-15)
        np.testing.assert_allclose(pool.labels, y, rtol=1e-15)
        assert (pool.ids.tolist(), len(pool.ids)) == (table.index.tolist(), sum(config.published_rows))
        assert pool.stored.shape[1:] == config.input_shape
    assert Iwpc().input_shape == (14,)


@pytest.mark.parametrize(
    ("config", "name", "old", "new", "cause"),
    [
        (Iwpc(), "iwpc-scaled.csv", ",TT,", ",GG,", r"line \d+: vkorc1 is 'GG', which is not one of CC, CT, TT"),
        (Iwpc(), "iwpc-scaled.csv", ",", ";", "must start with the header"),
        (Adult(), "adult.test", "Wife, ", "", "line 2: there are 14"),
        (Adult(), "adult.data", "Widowed", "Single", "marital-status is 'Single'"),
        (Adult(), "adult.data", ">50K", "rich", "income is 'rich'"),
        (Adult(), "adult.data", "Wife", "?", "fewer than two complete rows"),
    ],
)
def test_a_wrong_file_is_named_with_its_fault(tmp_path, config, name, old, new, cause):
    write_tables(tmp_path)
    (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        open_source(config, [tmp_path])


@pytest.mark.parametrize(("fitted_on", "n"), [("reserved", 30), ("members", 30), ("members", 200)])
def test_pca_is_scikit_learns_on_rows_scaled_into_the_unit_ball(fitted_on, n):
    config = Digits(pca=6, preprocess_on=fitted_on)
    source = open_source(config, [])
    rows = source.draw(0, n, 0)
    sample = rows.flat()[:n] if fitted_on == "members" else source.reserved.reshape(-1, 64) / 16
    radius = np.linalg.norm(sample, axis=1).max()
    expected = PCA(6, svd_solver="full").fit(sample / radius).transform(rows.flat() / radius)
    np.testing.assert_allclose(preprocess(config, rows, source.reserved).flat(), expected, atol=1e-10)


@pytest.mark.parametrize("split", ["redraw", "fixed"])
def test_reserved_rows_are_never_drawn_and_are_all_that_the_scaling_sees(tmp_path, split):
    _, adult = write_tables(tmp_path)
    config = Adult(split=split, reserved_rows=15)
    source = open_source(config, [tmp_path])
    reserved = adult.drop(index=source.ids)
    assert (len(reserved), source.max_n) == (15, 65 if split == "fixed" else 104)
    assert split == "redraw" or reserved.index.max() < 80
    rows = source.draw(0, 20, 0)
    x, ages = preprocess(config, rows, source.reserved).flat(), adult["age"][rows.ids]
    np.testing.assert_allclose(x[:, 0], (ages - reserved["age"].mean()) / reserved["age"].std(ddof=0))
    assert set(x[:, ~config.movable()].ravel()) == {0, 1}


def test_more_components_than_the_rows_span_is_an_error():
    config = Digits(pca=64, preprocess_on="members")
    with pytest.raises(NumericalError, match=r"Lower data\.pca"):
        preprocess(config, open_source(config, []).draw(0, 500, 0), None)
