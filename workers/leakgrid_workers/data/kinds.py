"""Every kind of data, by its name in a spec."""

from leakgrid_workers.data.config import DataConfig, Gaussian
from leakgrid_workers.data.images import Cifar10, Cifar100, Digits, Mnist
from leakgrid_workers.data.tables import Adult, Iwpc

DATA_KINDS: dict[str, type[DataConfig]] = {
    "gaussian": Gaussian,
    "digits": Digits,
    "mnist": Mnist,
    "cifar10": Cifar10,
    "cifar100": Cifar100,
    "adult": Adult,
    "iwpc": Iwpc,
}
