"""Plain fp32 PyTorch, as most people write it: torchvision's transforms behind a DataLoader."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from leakgrid_workers.data.images import Cifar10
from leakgrid_workers.data.rows import Rows
from leakgrid_workers.families.registry import resolve
from leakgrid_workers.networks.built_in import FlattenMaps, build
from leakgrid_workers.settings.methods import train_config
from leakgrid_workers.settings.models import Network
from leakgrid_workers.settings.recipe import Recipe

EPSILON, STEPS = 8 / 255, 10
Epoch = Callable[[], object]
Attack = Callable[[Tensor, Tensor], Tensor]


def problem(model: Network, method: str, batch: int, n: int, precision: str = "fp32") -> tuple[Recipe, Rows]:
    """Random pixels in CIFAR-10's shape, which cost what real ones do."""
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=n)
    rows = Rows(n, rng.integers(256, size=(n, 3, 32, 32), dtype=np.uint8), labels, labels, np.arange(n), 255)
    train = train_config(
        {"epochs": 1000, "batch_size": batch, "lr": 0.01, "augment": True, "pgd_steps": STEPS, "precision": precision}
    )
    return resolve(Cifar10(), model, train, seed=0, n=n, epsilon=EPSILON, method=method), rows


class Pictures(Dataset[Any]):
    """As torchvision's own CIFAR10 serves its arrays."""

    def __init__(self, rows: Rows) -> None:
        self._pixels, self._labels = rows.stored.transpose(0, 2, 3, 1).copy(), rows.y.tolist()
        steps = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
        self._transform = transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> Any:
        return self._transform(Image.fromarray(self._pixels[index])), self._labels[index]


def network_and_optimiser(recipe: Recipe, device: str = "cpu") -> tuple[nn.Module, torch.optim.Optimizer]:
    model = build(recipe.model, recipe.data).to(device)
    for name, layer in list(model.named_modules()):
        if isinstance(layer, FlattenMaps):  # it would slow a network that isn't channels-last
            model.set_submodule(name, nn.Flatten())
    return model, torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, weight_decay=5e-4)


def epoch_of(
    recipe: Recipe,
    rows: Rows,
    attack_on: Callable[[nn.Module], Attack],
    device: str = "cpu",
    is_tuned: bool = False,
    loading: dict[str, Any] | None = None,
) -> Epoch:
    """If it `is_tuned`, it has the two changes that a careful user would make: bf16 and channels-last."""
    assert recipe.descent is not None
    model, optimiser = network_and_optimiser(recipe, device)
    layout = torch.channels_last if is_tuned else torch.contiguous_format
    model.to(memory_format=layout)
    loader = DataLoader(Pictures(rows), recipe.descent.batch_size, shuffle=True, **loading or {})
    attack = attack_on(model) if recipe.adversary else None

    def epoch() -> None:
        for x, y in loader:
            x, y = x.to(device, non_blocking=True, memory_format=layout), y.to(device, non_blocking=True)
            with torch.autocast(x.device.type, torch.bfloat16, enabled=is_tuned):
                loss = nn.functional.cross_entropy(model(attack(x, y) if attack else x), y)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

    return epoch
