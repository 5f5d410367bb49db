"""The terms that a report uses, each with the explanation that is shown where it first appears."""

import re
from collections.abc import Iterable

from leakgrid_dashboards.contents import Term
from leakgrid_workers.audit.attacks import ATTACKS
from leakgrid_workers.settings.methods import METHODS

TERMS = [
    Term(
        "Leakage AUC",
        "[Ll]eakage AUC",
        "the chance that the strongest attack tried ranks a row that the model was trained on above one that it never "
        "saw. 0.5 is guessing and 1 is always right.",
    ),
    Term(
        "95% interval",
        "95% intervals?",
        "the range that the true value is likely to be in, given that only so much was measured.",
    ),
    Term("n", "n =|size n", "the number of rows that a model is trained on."),
    Term(
        "ε (radius)",
        "(?<!DP )ε",
        "how far an adversary may change each input when it tries to make the model wrong. It is not a privacy budget.",
    ),
    Term(
        "DP ε",
        "DP ε|dp_epsilon",
        "the budget of differential privacy, which limits what any attack can learn about one row. Lower is more "
        "private. About 1 is strong, and about 10 is weak.",
    ),
    Term("δ", "δ", "the small chance that differential privacy's limit fails."),
    Term(
        "DP-SGD (dp_sgd)",
        "DP-SGD|dp_sgd",
        "training that limits each row's influence and adds noise, for a guarantee called differential privacy.",
    ),
    Term("mlp", "mlp", "a small neural network."),
    Term("Weights", "weights", "the numbers that a trained model consists of."),
    Term(
        "Canaries",
        "[Cc]anar(?:y|ies)",
        "planted rows with a wrong label. They are the easiest to memorise, so they stand for the worst-off rows.",
    ),
    Term("Cell", "[Cc]ells?", "one combination of the settings that were tried, such as one size and one method."),
    Term(
        "Repeat", "[Rr]epeats?", "one more model of a cell, trained on other rows. More repeats narrow the intervals."
    ),
    Term("Baseline", "[Bb]aseline", "the cell that another is compared with."),
    Term("Members", "(?:[Nn]on-)?[Mm]embers?", "the rows that a model was trained on. Non-members are unseen rows."),
    Term(
        "Subgroup",
        "[Ss]ubgroups?",
        "the rows that share a value in one column. “label = 3” is the rows whose true class is 3.",
    ),
    Term(
        "Reference models",
        "[Rr]eference(?:s| models)",
        "extra models trained in the same way on other rows. Strong attacks learn from them how a row looks when it "
        "was not trained on.",
    ),
    Term("Test accuracy", "[Tt]est accurac(?:y|ies)", "the share of unseen rows that the model gets right."),
    Term(
        "Robust accuracy",
        "[Rr]obust(?: accurac(?:y|ies)|ness)",
        "accuracy on unseen rows that an adversary has changed.",
    ),
    Term("MSE", "MSE|mse", "the mean squared error of the model's predictions. Lower is better."),
    Term(
        "Loss", "[Ll]oss(?<!information loss)", "how badly the model fits a row. It tends to be lower on training rows."
    ),
    Term("Loss gap", "[Ll]oss gaps?", "the mean loss on unseen rows minus that on training rows."),
    Term(
        "Membership AUC",
        "[Mm]embership AUC",
        "like the leakage AUC, for the simple attack that looks only at the loss.",
    ),
    Term(
        "Membership accuracy",
        "[Mm]embership accuracy",
        "how often an attack is right about whether a row was trained on. 0.5 is guessing.",
    ),
    Term("Shadow model", "shadow", "a model that the attacker trains on other rows, to set a threshold by."),
    Term(
        "ROC curve",
        "ROC|TPR|FPR",
        "the share of training rows that an attack names (true-positive rate, TPR), against the share of unseen rows "
        "that it wrongly accuses (false-positive rate, FPR).",
    ),
    Term(
        "Fisher information loss (FIL, or η)",
        "η|FIL|Fisher information loss",
        "how much the model's weights reveal about one row's values. Lower is more private. It is a guarantee only "
        "once noise is added.",
    ),
    Term("Noise σ", "[Nn]oise σ|noise_std", "the standard deviation of the random noise that is added to each weight."),
    Term(
        "Unbiased attacker",
        "unbiased",
        "one whose guesses are right on average whatever the truth is. One who uses what is known of the population "
        "is not unbiased, and can do better than a Fisher bound.",
    ),
    Term(
        "IRFIL",
        "IRFIL|irfil",
        "iteratively reweighted FIL. It trains again, counting the rows that leak most for less, to even out "
        "the leakage.",
    ),
    Term(
        "White-box attack",
        "white[ -]box",
        "guessing one hidden value of a row from the weights, for an attacker who knows all the other training data.",
    ),
    Term(
        "Black-box attack",
        "black[ -]box",
        "guessing that value from the model's predictions. This works on strangers too, so noise barely changes it.",
    ),
    Term("Decile", "deciles?", "a tenth of the training rows, from those that leak least (1) to most (10)."),
    Term(
        "Underfitted",
        "[Uu]nderfitted",
        "wrong on many of its own training rows. Such a model may leak little only because it learns little.",
    ),
    Term("Base", "base", "the pretrained language model that fine-tuning started from."),
    Term("Token", "tokens?", "a word or a piece of one, which is what a language model reads and predicts."),
    Term(
        "Exposure",
        "exposure (?:is|in bits)",
        "how far the model prefers a secret to look-alikes with other digits or letters. Each bit halves the guesses "
        "that an attacker needs.",
    ),
    Term("Epoch", "epochs?", "one pass of training over all the rows."),
    Term(
        "Frontier", "[Ff]rontier", "the cells that no other beats on leakage or accuracy without losing on the other."
    ),
]


def terms_for(methods: Iterable[str], attacks: Iterable[str]) -> list[Term]:
    """Return the terms above, and those of these methods and attacks."""
    more = [Term(each.label, re.escape(each.label), each.meaning) for each in map(ATTACKS.__getitem__, attacks)]
    more += [
        Term(name, f"{name}(?! deviation| error)", f"{METHODS[name].LABEL}.") for name in methods if name in METHODS
    ]
    return TERMS + [new for new in more if not any(term.is_in(new.name) for term in TERMS)]
