"""Tables as CSV that a spreadsheet can open safely."""

import pandas as pd

# As OWASP advises. A plain number such as -1 is no formula.
_FORMULA = r"^(?![+-]?\d*\.?\d+$)(?=\s*[=+\-@]|[\t\r])"


def csv_text(table: pd.DataFrame) -> str:
    """Text that would be read as a formula gets an apostrophe in front."""
    texts = [name for name in table.columns if table[name].dtype.kind in "OT" or table[name].dtype == "string"]
    guarded = {name: table[name].astype(object).replace(_FORMULA, "'", regex=True) for name in texts}
    return table.assign(**guarded).to_csv(index=False)
