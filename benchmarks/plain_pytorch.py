"""The baseline: the papers' AlexNet, projection and memory update, in plain PyTorch and as the papers print them."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def alexnet(classes: int) -> nn.Sequential:
    parts: list[nn.Module] = []
    for inputs, outputs, kernel, rate in ((3, 64, 4, 0.2), (64, 128, 3, 0.2), (128, 256, 2, 0.5)):
        parts += [nn.Conv2d(inputs, outputs, kernel, bias=False), nn.BatchNorm2d(outputs, track_running_stats=False)]
        parts += [nn.ReLU(), nn.Dropout(rate), nn.MaxPool2d(2)]
    parts.append(nn.Flatten())
    for inputs in (1024, 2048):
        parts += [nn.Linear(inputs, 2048, bias=False), nn.BatchNorm1d(2048, track_running_stats=False)]
        parts += [nn.ReLU(), nn.Dropout(0.5)]
    return nn.Sequential(*parts, nn.Linear(2048, classes, bias=False))


class DenseStep:
    """A step after the first task: each gradient is multiplied by a cached d × d projector (API Eq. 3)."""

    def __init__(self, bases: list[Tensor], classes: int, device: torch.device) -> None:
        self.network = alexnet(classes).to(device).requires_grad_(False)
        weights = [part.weight.requires_grad_() for part in self.network if isinstance(part, nn.Conv2d | nn.Linear)]
        self.projected = [(weight, (M @ M.T).float().to(device)) for weight, M in zip(weights[:-1], bases, strict=True)]
        self.optimizer = torch.optim.SGD(weights, lr=0.01)

    def __call__(self, images: Tensor, labels: Tensor) -> None:
        self.optimizer.zero_grad()
        F.cross_entropy(self.network(images), labels).backward()
        for weight, projector in self.projected:
            weight.grad -= (weight.grad.flatten(1) @ projector).view_as(weight)
        self.optimizer.step()


def update_with_two_svds(M: Tensor, inputs: Tensor, epsilon: float) -> Tensor:
    """API Eq. 5 and 6 in float64: one SVD for the energy of R, and one of its part outside M."""
    R = inputs.double().T
    total = torch.linalg.svd(R, full_matrices=False).S.square().sum()
    U, S, _ = torch.linalg.svd(R - M @ (M.T @ R), full_matrices=False)
    held = total - S.square().sum() + F.pad(S.square().cumsum(0), (1, 0))
    return torch.cat([M, U[:, : int((held < epsilon * total).sum())]], dim=1)
