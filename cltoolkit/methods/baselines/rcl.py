"""Reinforced Continual Learning (Xu and Zhu, 2018): a controller searches for how many units each layer should gain.

Old weights never move, so nothing is forgotten. Each trial of the search is a whole training.
"""

import copy
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cltoolkit.checks import Count, NonNegative
from cltoolkit.methods.baselines.widening import Widening
from cltoolkit.trainers import TrainingTask

_CHOICES = 30  # for each layer, evenly spaced from no units to its allowance
_HIDDEN = 100
_POLICY_LR, _CRITIC_LR = 1e-3, 5e-3


class Controller:
    """An actor and a critic. They stay on the CPU, so that one seed draws alike on every device."""

    def __init__(self, layers: int, choices: int) -> None:
        self.layers = layers
        with torch.device("cpu"):
            self.start = torch.randn(1, choices)
            self.lstm, self.readout = nn.LSTM(choices, _HIDDEN, num_layers=2), nn.Linear(_HIDDEN, choices)
            self.critic = nn.Linear(choices, 1)
        actor = [*self.lstm.parameters(), *self.readout.parameters()]
        for parameter in actor:
            nn.init.uniform_(parameter, -0.08, 0.08)
        groups: list[dict[str, Any]] = [{"params": actor}, {"params": self.critic.parameters(), "lr": _CRITIC_LR}]
        self.optimizer = torch.optim.Adam(groups, _POLICY_LR)

    def log_policy(self) -> Tensor:
        """log π, (layers, choices). The LSTM takes a step for each layer, and reads the last layer's distribution."""
        rows, seen, state = [], self.start, None
        for _ in range(self.layers):
            output, state = self.lstm(seen, state)
            rows.append(self.readout(output).log_softmax(1))
            seen = rows[-1].exp()
        return torch.cat(rows)

    @torch.no_grad()
    def draw(self) -> list[int]:
        return torch.multinomial(self.log_policy().exp(), 1)[:, 0].tolist()

    def reinforce(self, actions: list[int], reward: float) -> None:
        """One step on −(r − b) Σ log π(a), with b held constant, and on (r − b)² for the critic's b."""
        advantage = reward - self.critic(self.start).sum()
        likelihood = sum(row[action] for row, action in zip(self.log_policy(), actions, strict=True))
        self.optimizer.zero_grad()
        (advantage.square() - advantage.detach() * likelihood).backward()
        with torch.device("cpu"):
            self.optimizer.step()


@dataclass
class RCL(Widening):
    growth: float = 0.04  # the most that a task may add, as a share of a layer's first width
    trials: Count = 50
    unit_cost: NonNegative = 1e-4  # α: what a unit takes off the reward, where accuracy runs from 0 to 1

    def learn(self, task: TrainingTask) -> None:
        if task.index == 0:
            super().learn(task)
            return
        controller, allowance = Controller(len(self._layers), _CHOICES), self.allowance(task.index)
        start = best = self.snapshot()
        rewards: list[float] = []
        for _ in range(self.trials):
            actions = controller.draw()
            counts = [round(most * action / (_CHOICES - 1)) for most, action in zip(allowance, actions, strict=True)]
            self.restore(start, task.index)
            measured = self.trial(counts, task)
            reward = self.score(task)[0] / 100 - self.unit_cost * sum(counts)
            controller.reinforce(actions, reward)
            if reward > max(rewards, default=-math.inf):
                best = self.snapshot()
                self.record(units_added=counts, **measured)
            rewards.append(reward)
        self.restore(best, task.index)
        self.record(rewards=rewards)

    def trial(self, counts: list[int], task: TrainingTask) -> dict[str, Any]:
        """Add units, and train their weights and the head. What `fit` measured is returned, not recorded."""
        self.resize([width + count for width, count in zip(self.widths(), counts, strict=True)], task.index)
        measured: dict[str, Any] = {}
        record, self.record = self.record, measured.update
        try:
            self.train(task, self.added())
        finally:
            self.record = record
        return measured

    def snapshot(self) -> tuple[list[int], dict[str, Any]]:
        return self.widths(), copy.deepcopy(self.network.state_dict())

    def restore(self, snapshot: tuple[list[int], dict[str, Any]], task: int) -> None:
        widths, state = snapshot
        self.resize(widths, task)
        self.network.load_state_dict(state)
