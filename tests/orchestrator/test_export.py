"""CSV that a spreadsheet can open safely."""

import csv
import io

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from leakgrid.results.export import csv_text

TEXT = st.text('=+-@,"\n\t 1.aé', max_size=4)


@given(st.lists(st.tuples(st.floats(allow_nan=False), st.floats(width=32, allow_nan=False), TEXT), max_size=4))
def test_numbers_keep_their_digits_and_text_is_never_a_formula(rows):
    table = pd.DataFrame(rows, columns=["wide", "narrow", "text"]).astype({"narrow": np.float32})
    written = list(csv.reader(io.StringIO(csv_text(table), newline="")))[1:]
    for (wide, narrow, text), found in zip(rows, written, strict=True):
        assert (float(found[0]), np.float32(found[1])) == (wide, narrow)
        assert found[2] in (text, f"'{text}")
        if found[2].lstrip().startswith(("=", "+", "-", "@")):
            assert np.isfinite(float(found[2]))  # a plain number
