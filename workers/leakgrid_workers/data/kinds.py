"""Every kind of data, by its name in a spec."""

from leakgrid_workers.data.config import Gaussian
from leakgrid_workers.data.images import Cifar10, Cifar100, Digits, Mnist
from leakgrid_workers.data.own.config import FileData
from leakgrid_workers.data.tables import Adult, Iwpc
from leakgrid_workers.fields import Config

DATA_KINDS: dict[str, type[Config]] = {
    "gaussian": Gaussian,
    "digits": Digits,
    "mnist": Mnist,
    "cifar10": Cifar10,
    "cifar100": Cifar100,
    "adult": Adult,
    "iwpc": Iwpc,
    "file": FileData,
}
