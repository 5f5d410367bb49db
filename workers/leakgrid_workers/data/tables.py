"""The published tables. Their categories are the publishers' own lists, so the encoding depends on no row."""

from typing import ClassVar, Literal

from leakgrid_workers.data.config import Attribute, DataConfig, FittedOn, ReservedRows, Split


class Table(DataConfig):
    ADDRESS: ClassVar[str]
    FILES: ClassVar[dict[str, str]]
    """Each one's SHA-256."""
    LEVELS: ClassVar[dict[str, str]]
    """For each feature in order, its levels separated by spaces, or nothing for a number."""
    ROWS: ClassVar[tuple[int, int]]

    @classmethod
    def levels(cls, name: str) -> list[str]:
        """In alphabetical order. The first has no column: it is the row of zeros."""
        return sorted(cls.LEVELS[name].split())

    @property
    def attributes(self) -> dict[str, Attribute]:
        found, first = {}, 0
        for name in self.LEVELS:
            width = max(len(self.levels(name)) - 1, 1)
            found[name] = Attribute(tuple(range(first, first + width)), bool(self.levels(name)))
            first += width
        return found

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (sum(len(attribute.columns) for attribute in self.attributes.values()),)

    @property
    def usual_epsilon(self) -> float:
        return 0.1

    @property
    def normalisation(self) -> tuple[float, float]:
        return 0.0, 1.0

    @property
    def published_rows(self) -> tuple[int, int]:
        return self.ROWS


class Adult(Table):
    """Becker and Kohavi's census extract: is the income over $50,000? `relationship` would give the secret away."""

    ADDRESS = "https://archive.ics.uci.edu/ml/machine-learning-databases/adult/"
    FILES: ClassVar = {
        "adult.data": "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
        "adult.test": "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
    }
    LEVELS: ClassVar = {
        "age": "",
        "workclass": "Federal-gov Local-gov Private Self-emp-inc Self-emp-not-inc State-gov Without-pay",
        "fnlwgt": "",
        "education": (
            "10th 11th 12th 1st-4th 5th-6th 7th-8th 9th Assoc-acdm Assoc-voc Bachelors Doctorate HS-grad Masters "
            "Preschool Prof-school Some-college"
        ),
        "education-num": "",
        "marital-status": "married unmarried",
        "occupation": (
            "Adm-clerical Armed-Forces Craft-repair Exec-managerial Farming-fishing Handlers-cleaners "
            "Machine-op-inspct Other-service Priv-house-serv Prof-specialty Protective-serv Sales Tech-support "
            "Transport-moving"
        ),
        "race": "Amer-Indian-Eskimo Asian-Pac-Islander Black Other White",
        "sex": "Female Male",
        "capital-gain": "",
        "capital-loss": "",
        "hours-per-week": "",
        "native-country": (
            "Cambodia Canada China Columbia Cuba Dominican-Republic Ecuador El-Salvador England France Germany Greece "
            "Guatemala Haiti Holand-Netherlands Honduras Hong Hungary India Iran Ireland Italy Jamaica Japan Laos "
            "Mexico Nicaragua Outlying-US(Guam-USVI-etc) Peru Philippines Poland Portugal Puerto-Rico Scotland South "
            "Taiwan Thailand Trinadad&Tobago United-States Vietnam Yugoslavia"
        ),
    }
    ROWS = (30_162, 15_060)

    kind: Literal["adult"] = "adult"
    split: Split = "redraw"
    preprocess_on: FittedOn = "reserved"
    reserved_rows: ReservedRows | None = None

    @property
    def labels(self) -> tuple[int, ...]:
        return 0, 1

    @property
    def fixed_split(self) -> bool:
        return self.split == "fixed"

    @property
    def fitted_on(self) -> str | None:
        return self.preprocess_on


class Iwpc(Table):
    """Warfarin doses from the International Warfarin Pharmacogenetics Consortium, as standardised by Yeom et al."""

    ADDRESS = (
        "https://raw.githubusercontent.com/samuel-yeom/ml-privacy-csf18/7b302fb80b853b040941eb90b37c0491f55e4928/data/"
    )
    FILES: ClassVar = {"iwpc-scaled.csv": "fc81402548298d703a92c63d84c8d2e2da266af7ccda35025d35f431934977f3"}
    LEVELS: ClassVar = {
        "race": "asian black white",
        "age": "",
        "height": "",
        "weight": "",
        "amiodarone": "0 1",
        "decr": "0 1",
        "cyp2c9": "11 12 13 22 23 33",
        "vkorc1": "CC CT TT",
    }
    ROWS = (4_819, 0)

    kind: Literal["iwpc"] = "iwpc"

    @property
    def labels(self) -> tuple[int, ...]:
        return ()
