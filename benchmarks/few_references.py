"""Whether a verdict that rests on 2 or 4 references agrees with one that rests on 16, on the digits."""

import tempfile

import leakgrid

SPEC = {
    "name": "few",
    "data": "digits",
    "model": "mlp",
    "grid": {"n": [25, 100, 400], "epsilon": 0.1, "method": ["standard", "fgsm"], "audit.references": [2, 4, 16]},
    "repeats": 16,
}
_SHOWN = ["n", "audit.references", "baseline_value", "value", "difference", "difference_low", "difference_high"]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        verdicts = leakgrid.run(SPEC, home=home, progress=False).verdicts().sort_values(_SHOWN[:2])
    print(verdicts[[*_SHOWN, "verdict", "baseline_attack", "attack", "flags"]].round(3).to_string(index=False))
