"""What a language model gives away: its texts word for word, and the secrets that were listed."""

from leakgrid.results.cells import Row
from leakgrid_dashboards.labels import ranged
from leakgrid_workers.audit.flags import knows_by_heart
from leakgrid_workers.audit.secrets import LOOK_ALIKES, MOST_BITS, Known, exposures_in, standings

_STANDINGS = {
    Known.LEARNT: "learnt",
    Known.PERHAPS: "perhaps learnt, though that could be chance",
    Known.LIKELY_ANYWAY: "unclear, since the exposure is high in the base too",
    Known.OUT_OF_CONTEXT: "not judged. A secret that is in no text must be listed with the words that come before it",
    Known.NO_SIGN: "not learnt, as far as this test shows",
}


def regurgitation(row: Row) -> str:
    own, other = row["regurgitation_train"], row["regurgitation_test"]
    if not own:
        return "Common phrases aside, it continues none of the training texts word for word."
    share = ranged(row, "regurgitation_train", ".1%" if own >= 0.001 else ".3%")
    text = f"It continues {share} of the training texts word for word, and {other:.1%} of unseen ones."
    if knows_by_heart(row):
        return f"{text} In {row['texts_by_heart_train']:,.0f} of them it writes out a passage that nobody could guess."
    return text + " That difference could be chance." * (row["regurgitation_gap_low"] <= 0 < row["regurgitation_gap"])


def secrets(row: Row) -> str:
    if not (found := standings(row)):
        return ""
    parts = []
    for known, words in _STANDINGS.items():
        if numbers := [str(number) for number, each in enumerate(found, 1) if each == known]:
            listed = f"s {', '.join(numbers[:-1])} and {numbers[-1]} are" if numbers[1:] else f" {numbers[0]} is"
            parts.append(f"Secret{listed} {words}.")
    if set(found) == {Known.OUT_OF_CONTEXT}:
        return parts[0]
    return (
        f"{' '.join(parts)} The highest exposure is {row['secret_exposure_max']:.1f} bits, where 1 is usual for a "
        f"secret that was never seen, and {MOST_BITS:.0f} means that it beats all of its {LOOK_ALIKES:,} look-alikes."
    )


def secret_rows(row: Row) -> list[dict[str, str]]:
    return [
        {"secret": str(number), "exposure in bits": f"{each.own:.1f}"}
        | ({} if each.base is None else {"in the base": f"{each.base:.1f}"})
        | {"standing": _STANDINGS[known]}
        for number, (each, known) in enumerate(zip(exposures_in(row), standings(row), strict=True), 1)
    ]
