"""What the replay methods share: a buffer of old images, each with its label and its task."""

from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor

from cltoolkit.checks import whole
from cltoolkit.methods.baselines.clipping import Clipped
from cltoolkit.trainers import TrainingTask

MAX_BUFFER = 100_000


class Buffer:
    def __init__(self, size: int, device: torch.device) -> None:
        self.size, self.device = size, device
        self.offered = 0  # over all tasks
        self.columns: list[Tensor] = []  # images, labels and tasks, once there are any

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def append(self, images: Tensor, labels: Tensor, task: int) -> None:
        new = [images, labels, torch.full_like(labels, task)]
        self.columns = [torch.cat([*self.columns[index : index + 1], part]) for index, part in enumerate(new)]

    def offer(self, images: Tensor, labels: Tensor, task: int) -> None:
        """Reservoir sampling: every image offered so far has the same chance of being in the buffer."""
        if room := min(self.size - len(self), len(images)):
            self.append(images[:room], labels[:room], task)
        draws = torch.rand(len(images), dtype=torch.float64, device="cpu").tolist()
        slots = {int(draws[item] * (self.offered + item + 1)): item for item in range(room, len(images))}
        for slot, item in slots.items():
            if slot < self.size:
                self.columns[0][slot], self.columns[1][slot], self.columns[2][slot] = images[item], labels[item], task
        self.offered += len(images)

    def draw(self, count: int) -> list[Tensor]:
        """Up to `count` different images at random, with their labels and tasks."""
        chosen = torch.randperm(len(self), device="cpu")[:count].to(self.device)
        return [column[chosen] for column in self.columns]

    def state_dict(self) -> dict[str, Any]:
        return {"offered": self.offered, "columns": self.columns}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.offered, self.columns = state["offered"], [column.to(self.device) for column in state["columns"]]


@dataclass
class Replay(Clipped):
    buffer_size: Annotated[int, whole(2, MAX_BUFFER)] = 2000  # images, for the whole benchmark

    def setup(self) -> None:
        self.buffer = Buffer(self.buffer_size, self.network.device)

    def trainable(self, task: TrainingTask) -> list[Any]:
        return [*super().trainable(task), *self.network.heads[: task.index].parameters()]

    def stored_scalars(self) -> int:
        return sum(column.numel() for column in self.buffer.columns)

    def kept_inputs(self, task: int) -> Tensor | None:
        return self.buffer.columns[0][self.buffer.columns[2] == task] if len(self.buffer) else None

    def stored_image_count(self) -> int:
        return len(self.buffer)
