from dataclasses import dataclass

import cltoolkit as cl
from cltoolkit.course.lessons.n11_your_own_network import check_anchor, check_guarded_step


def gradient_only(weight, optimizer, M):
    weight.grad -= weight.grad @ M @ M.T
    optimizer.step()


def without_a_copy(weight, optimizer, M):
    before = weight.detach()
    optimizer.step()
    weight -= (weight - before) @ M @ M.T


def whole_weight(weight, optimizer, M):
    optimizer.step()
    weight -= weight @ M @ M.T


def anchor(store=lambda weight: weight.detach().clone(), size=lambda move: move.square().sum()):
    @dataclass
    class Anchor(cl.Method):
        strength: float = 0.1

        def setup(self):
            self.anchors = {}

        def after_task(self, task):
            self.anchors = {name: store(layer.weight) for name, layer in self.network.layers.items()}

        def loss(self, images, labels, task):
            penalty = sum(size(self.network.layers[name].weight - old) for name, old in self.anchors.items())
            return super().loss(images, labels, task) + self.strength * penalty

    return Anchor


WRONG = [
    (check_guarded_step, gradient_only, "only the gradient"),
    (check_guarded_step, without_a_copy, ".clone()"),
    (check_guarded_step, whole_weight, "weight itself, which erases"),
    (check_anchor, anchor(store=lambda weight: weight.detach()), "needs copies"),
    (check_anchor, anchor(store=lambda weight: weight.clone()), "Detach"),
    (check_anchor, anchor(size=lambda move: move.square().mean()), "mean"),
]
