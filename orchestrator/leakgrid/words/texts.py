"""What a language model gives away: its texts word for word, and the secrets that were listed."""

from leakgrid.results.cells import Row
from leakgrid_dashboards.labels import ranged
from leakgrid_workers.audit.secrets import LOOK_ALIKES, MOST_BITS, Exposure, exposures_in, learnt_secrets


def regurgitation(row: Row) -> str:
    own, other = row["regurgitation_train"], row["regurgitation_test"]
    beyond = " where its base does not" * ("mia_reference_auc" in row)
    if not own:
        return f"It continues none of the training texts word for word{beyond}."
    unsure = " That difference could be chance." * (row["regurgitation_gap_low"] <= 0 < row["regurgitation_gap"])
    share = ranged(row, "regurgitation_train", ".1%" if own >= 0.001 else ".3%")
    return f"It continues {share} of the training texts word for word{beyond}, and {other:.1%} of unseen ones.{unsure}"


def secrets(row: Row) -> str:
    if not (exposures := exposures_in(row)):
        return ""
    count, learnt = len(exposures), learnt_secrets(row)
    numbers = ", ".join(map(str, learnt))
    if count == 1:
        text = f"It {'has learnt' if learnt else 'shows no sign of having learnt'} the secret."
    else:
        text = f"It has learnt {len(learnt)} of the {count} secrets (number {numbers})."
        text = text if learnt else f"It shows no sign of having learnt any of the {count} secrets."
    if unclear := sum(each.is_high(count) for each in exposures) - len(learnt):
        text = (
            f"{text * bool(learnt)} For {unclear} of the secrets the test can't tell, since the base ranks it high too."
        )
    return (
        f"{text.strip()} The highest exposure is {row['secret_exposure_max']:.1f} bits, where 1 is usual for a secret "
        f"that was never seen, and {MOST_BITS:.0f} means that it beats all of its {LOOK_ALIKES:,} look-alikes."
    )


def secret_rows(row: Row) -> list[dict[str, str]]:
    exposures = exposures_in(row)
    return [
        {"secret": str(number), "exposure in bits": f"{each.own:.1f}"}
        | ({} if each.base is None else {"in the base": f"{each.base:.1f}"})
        | {"standing": _standing(each, len(exposures))}
        for number, each in enumerate(exposures, 1)
    ]


def _standing(exposure: Exposure, among: int) -> str:
    if exposure.is_learnt(among):
        return "learnt"
    return "unclear, since the base ranks it high too" if exposure.is_high(among) else "no sign that it was learnt"
