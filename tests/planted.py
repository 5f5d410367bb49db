"""A table with marked ids, labels, categories and numbers, and a search for those marks."""

import re

import numpy as np
import pandas as pd

MARK = "Zq7Kx"
_NUMBERS = (17.31415, 99.27182)


def planted_table(rows=400):
    """Every id and person is marked. So are two rare classes, two rare sites, and the lowest and the highest age."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["a", "b"])
    table["y"] = np.where(table["a"] + rng.normal(size=rows) > 0, "ill", "well")
    table["site"], table["age"] = rng.choice(["north", "south"], rows), rng.uniform(20, 90, rows).round(2)
    table["key"] = [f"{MARK}-id-{row}" for row in range(rows)]
    table["patient"] = [f"{MARK}-person-{row // 2}" for row in range(rows)]
    table.loc[[0, 5, 10], "y"], table.loc[15, "y"] = f"{MARK}-class", f"{MARK}-lone"
    table.loc[::50, "site"], table.loc[1::50, "site"] = f"{MARK}-site", f"{MARK}-ward"
    table.loc[2:41:2, "age"], table.loc[3:41:2, "age"] = _NUMBERS
    return table


def marked_in(content):
    marks = "|".join([MARK, *(re.escape(str(each)) for each in _NUMBERS)])
    return (
        re.findall(f".{{0,40}}(?:{marks}).{{0,20}}".encode(), content)[:3] if re.search(marks.encode(), content) else []
    )


def marked_files(*folders):
    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    assert files
    return {file: found for file in files if (found := marked_in(file.read_bytes()))}
