"""What an audit finds of a model itself, beside the membership attacks. It names no row and no value."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class AttributeGuess:
    """How often an attacker who knows the rest of a row guesses one of its columns."""

    name: str
    on_train: float
    on_test: float
    interval: tuple[float, float]
    """Of `on_train` less `on_test`, which is the leak. It has 95% confidence for all the attributes at once."""

    @property
    def leaks(self) -> bool:
        return self.interval[0] > 0


@dataclass(frozen=True)
class Contents:
    """What was found inside the model."""

    rows: int
    """The most training rows that one of its arrays holds."""
    place: str
    in_small_leaves: float | None
    """For scikit-learn's trees, the share of rows in leaves of fewer than five."""
    unread: str = ""
    """A part that could hold rows and can't be searched, if there is one."""


@dataclass(frozen=True)
class Inspection:
    outputs_fingerprint: str
    rows_fingerprint: str
    contents: Contents | None = None
    """None if there was nothing to look into."""
    attributes: list[AttributeGuess] = field(default_factory=list)
    max_leakage: float | None = None
    """The user's own limit."""
    remedy_of: str | None = None
    """The id of the sweep that confirmed the model's settings, if `improve` trained it."""
    label_name: str | None = field(default=None, repr=False)
    """The heading of the labels' column. It is left out of the audit's key, which hashes the repr."""
