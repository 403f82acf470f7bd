from copy import deepcopy
from dataclasses import dataclass

import torch
import torch.nn.functional as F

import cltoolkit as cl
from cltoolkit.course.lessons.n11_your_own_network import check_anchor, check_guarded_step


def ending_at(new, steps=1):
    """The answer that steps, and then writes new(before, D, M) into the weight."""

    def guarded_step(weight, optimizer, M):
        before = weight.clone()
        for _ in range(steps):
            optimizer.step()
        weight.copy_(new(before, weight - before, M))

    return guarded_step


def safely(before, D, M):
    return before + D - D @ M @ M.T


def gradient_only(weight, optimizer, M):
    weight.grad -= weight.grad @ M @ M.T
    optimizer.step()


def without_a_copy(weight, optimizer, M):
    before = weight.detach()
    optimizer.step()
    weight -= (weight - before) @ M @ M.T


def rebinding(weight, optimizer, M):
    before = weight.clone()
    optimizer.step()
    return safely(before, weight - before, M)


def its_own_sgd(weight, optimizer, M):
    weight -= optimizer.param_groups[0]["lr"] * (weight.grad - weight.grad @ M @ M.T)


def forgetting_the_momentum(weight, optimizer, M):
    optimizer.state.clear()
    ending_at(safely)(weight, optimizer, M)


def spoiling_the_basis(weight, optimizer, M):
    ending_at(safely)(weight, optimizer, M)
    M.neg_()


def gradient_and_update(weight, optimizer, M):
    weight.grad = weight.grad - weight.grad @ M @ M.T
    ending_at(safely)(weight, optimizer, M)
    optimizer.zero_grad()


def in_numpy(weight, optimizer, M):
    before, basis = weight.detach().numpy().copy(), M.numpy()
    optimizer.step()
    after = weight.detach().numpy()
    weight.data = torch.from_numpy(after + (before - after) @ basis @ basis.T)


def anchor(
    store=lambda weight: weight.detach().clone(),
    size=lambda move: move.square().sum(),
    total=sum,
    combine=lambda method, loss, penalty: loss + method.strength * penalty,
    tensors=lambda network: network.shared_weights(),
    keep=lambda old, new: [new],
):
    @dataclass
    class Anchor(cl.Method):
        strength: float = 0.1

        def setup(self):
            self.anchors = []

        def after_task(self, task):
            self.anchors = keep(self.anchors, [store(weight) for weight in tensors(self.network)])

        def loss(self, images, labels, task):
            pairs = [pair for each in self.anchors for pair in zip(tensors(self.network), each, strict=True)]
            sizes = [size(now - old) for now, old in pairs]
            return combine(self, super().loss(images, labels, task), total(sizes) if sizes else 0)

    return Anchor


class AnchoredFromTheStart(anchor()):
    def setup(self):
        super().setup()
        self.after_task(None)


class OnTheFirstHead(anchor()):
    def loss(self, images, labels, task):
        return super().loss(images, labels, self.task_at(0))


@dataclass
class WithATwin(cl.Method):
    strength: float = 0.1

    def after_task(self, task):
        self._twin = deepcopy(self.network).requires_grad_(False)

    def loss(self, images, labels, task):
        loss = F.cross_entropy(self.network(images, task.index), labels)
        for name, layer in self.network.layers.items() if task.index else ():
            loss = loss + self.strength * F.mse_loss(layer.weight, self._twin.layers[name].weight, reduction="sum")
        return loss


WRONG = [
    (check_guarded_step, gradient_only, "only the gradient"),
    (check_guarded_step, without_a_copy, ".clone()"),
    (check_guarded_step, rebinding, "into the weight itself"),
    (check_guarded_step, its_own_sgd, "Let the optimiser"),
    (check_guarded_step, forgetting_the_momentum, "step 2"),
    (check_guarded_step, spoiling_the_basis, "changed M"),
    (check_guarded_step, ending_at(safely, steps=2), "twice"),
    (check_guarded_step, ending_at(safely, steps=0), "did not move"),
    (check_guarded_step, ending_at(lambda W, D, M: W + D - (W + D) @ M @ M.T), "weight itself, which erases"),
    (check_guarded_step, ending_at(lambda W, D, M: W + D @ M @ M.T), "kept the protected"),
    (check_guarded_step, ending_at(lambda W, D, M: W + D + D @ M @ M.T), "sign"),
    (check_guarded_step, ending_at(lambda W, D, M: safely(W, -D, M)), "backwards"),
    (check_guarded_step, ending_at(lambda W, D, M: safely(W + D, D, M)), "already"),
    (check_guarded_step, ending_at(lambda W, D, M: safely(0, D, M)), "step alone"),
    (check_guarded_step, ending_at(lambda W, D, M: W + D - M @ M.T @ D), "shapes"),
    (check_guarded_step, ending_at(lambda W, D, M: W + D @ (torch.eye(8) - M @ M.T)), "size"),
    (check_guarded_step, ending_at(lambda W, D, M: safely(W, D, M[:, :3])), "8 columns"),
    (check_guarded_step, ending_at(lambda W, D, M: safely(W, D, M) if D.norm() > 1e-4 else W + D), "not restricted"),
    (check_anchor, anchor(store=lambda weight: weight.detach()), "needs copies"),
    (check_anchor, anchor(store=lambda weight: weight.clone()), "Detach"),
    (check_anchor, anchor(store=torch.zeros_like), "towards zero"),
    (check_anchor, anchor(store=lambda weight: weight.data.zero_()), "changed the network"),
    (check_anchor, anchor(size=lambda move: move.square().mean()), "mean of the squares"),
    (check_anchor, anchor(size=lambda move: move.norm()), "Square them"),
    (check_anchor, anchor(size=lambda move: move.abs().sum()), "absolute"),
    (check_anchor, anchor(size=lambda move: move.sum() ** 2), "Square first"),
    (check_anchor, anchor(size=lambda move: move.square().sum() / 2), "half"),
    (check_anchor, anchor(size=lambda move: move.square().sum().sqrt() ** 2), "NaN"),
    (check_anchor, anchor(size=lambda move: move.square().sum().item()), "Detach"),
    (check_anchor, anchor(size=lambda move: (move @ move.mT).trace()), "raised"),
    (check_anchor, anchor(total=lambda sizes: sizes[-1]), "last layer"),
    (check_anchor, anchor(total=lambda sizes: sizes[0]), "first layer"),
    (check_anchor, anchor(total=lambda sizes: sizes[0] + sizes[1]), "task 2"),
    (check_anchor, anchor(total=lambda sizes: torch.stack(sizes).mean()), "mean over the layers"),
    (check_anchor, anchor(combine=lambda method, loss, penalty: loss + penalty), "lacks its factor"),
    (check_anchor, anchor(combine=lambda method, loss, penalty: loss + 0.3 * penalty), "self.strength"),
    (check_anchor, anchor(combine=lambda method, loss, penalty: loss - method.strength * penalty), "subtracted"),
    (check_anchor, anchor(combine=lambda method, loss, penalty: method.strength * penalty or loss), "penalty alone"),
    (check_anchor, anchor(combine=lambda method, loss, penalty: loss.detach() + method.strength * penalty), "Detach"),
    (check_anchor, anchor(combine=lambda method, loss, penalty: (loss + method.strength * penalty).item()), ".item()"),
    (check_anchor, anchor(tensors=lambda network: list(network.parameters())), "`network.layers` only"),
    (check_anchor, anchor(keep=lambda old, new: old or [new]), "Renew"),
    (check_anchor, anchor(keep=lambda old, new: [*old, new]), "only the last anchor"),
    (check_anchor, AnchoredFromTheStart, "first task"),
    (check_anchor, OnTheFirstHead, "task 2"),
    (check_anchor, cl.Method, "@dataclass"),
]

RIGHT = [
    (check_guarded_step, gradient_and_update),
    (check_guarded_step, in_numpy),
    (check_guarded_step, ending_at(lambda W, D, M: W + D @ (torch.eye(len(M)) - M @ M.T))),
    (check_guarded_step, ending_at(lambda W, D, M: W + D - sum(torch.outer(D @ m, m) for m in M.T))),
    (check_anchor, WithATwin),
    (check_anchor, anchor(size=lambda move: move.norm() ** 2)),
    (check_anchor, anchor(store=lambda weight: torch.tensor(weight.tolist()))),
]
