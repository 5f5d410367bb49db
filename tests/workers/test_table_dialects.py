"""Random tables in random dialects, each of which must be read back equal or refused."""

import csv
import io

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from leakgrid import InputError
from leakgrid_workers.data.own.config import FileData
from leakgrid_workers.data.own.names import Names
from leakgrid_workers.data.own.remedies import read_or_explain

WORDS = ["north", "São Paulo, SP", 'the "old" ward', "a;b", "x|y", "two words", "=1+1", "l'été", "Z"]
KINDS = {
    "whole": lambda rng, n: rng.integers(-5, 10 ** rng.integers(1, 8), n),
    "thousands": lambda rng, n: rng.integers(1, 999, n) * 1000,
    "decimal": lambda rng, n: (rng.normal(size=n) * 10.0 ** rng.integers(-1, 6)).round(rng.integers(1, 5)),
    "words": lambda rng, n: np.resize(rng.choice(WORDS, 3, replace=False), n),
}


def read(folder, text, **told):
    (path := folder / "rows.csv").write_text(text, newline="")
    return read_or_explain(FileData(**{"path": path, "label": "y", "preprocess_on": "members"} | told), {})


def spelt(value, mark, groups):
    if isinstance(value, str):
        return value
    return format(value, "," * groups).translate(str.maketrans(".,", mark + ".,"[mark == "."]))


@settings(max_examples=300)
@given(
    seed=st.integers(0, 2**32),
    kinds=st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t| "),
    mark=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    traits=st.sets(st.sampled_from(["groups", "title", "footer", "gaps", "no header", "label first"])),
)
def test_a_table_in_any_dialect_is_read_back_equal_or_refused(
    tmp_path_factory, seed, kinds, delimiter, mark, quoting, ending, traits
):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(6, 40))
    columns = {f"c{place}": KINDS[kind](rng, n).tolist() for place, kind in enumerate(kinds)}
    gaps = {name: (np.arange(n) == rng.integers(3, n)) & ("gaps" in traits) for name in columns}
    y = np.resize(["ill", "well"], n).tolist()
    cells = {
        name: [
            "" if gap else spelt(each, mark, "groups" in traits) for each, gap in zip(values, gaps[name], strict=True)
        ]
        for name, values in columns.items()
    }
    cells = {"y": y} | cells if "label first" in traits else cells | {"y": y}
    file = io.StringIO()
    rows = [*([] if "no header" in traits else [list(cells)]), *zip(*cells.values(), strict=True)]
    csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator=ending).writerows(rows)
    text = f"Survey{ending}" * ("title" in traits) + file.getvalue() + "Source: an office" * ("footer" in traits)
    told = {"header": False, "label": list(cells).index("y") + 1} if "no header" in traits else {}
    try:
        found = read(tmp_path_factory.getbasetemp(), text, **told)
    except InputError as error:
        found = str(error)
    if isinstance(found, str):
        assert "data." in found
        assert mark == "," or "groups" in traits or delimiter in "; ", "nothing here is ambiguous"
        return
    if any("data.decimal" in note for note in found.notes):
        # Such a file is, to the byte, also that of a table of fractions.
        found = read(tmp_path_factory.getbasetemp(), text, **told, decimal=mark)

    assert np.take(Names.unpacked(found.names).classes, found.pool.labels).tolist() == y
    attributes = found.config.attributes
    for (name, values), (read_as, attribute) in zip(columns.items(), attributes.items(), strict=True):
        x = found.pool.stored[:, attribute.columns]
        if attribute.is_category:
            words = np.take(found.levels[read_as], np.c_[1 - x.sum(axis=1), x].argmax(axis=1))
            assert words.tolist() == np.where(gaps[name], "(missing)", values).tolist()
        else:
            np.testing.assert_array_equal(x[:, 0], np.where(gaps[name], np.nan, values))
