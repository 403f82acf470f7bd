import numpy as np
import torch
import torch.nn.functional as F

from cltoolkit.course.lessons.n01_gradients_and_inputs import check_conv_gradient, check_project
from cltoolkit.models import input_rows


def by_einsum(conv, images, delta, **instead):
    options = {name: getattr(conv, name) for name in ("kernel_size", "dilation", "padding", "stride")}
    patches = F.unfold(images, **options | instead)
    return torch.einsum("nfp,ndp->fd", delta.flatten(2), patches).reshape(conv.weight.shape)


def cutting_with(options):
    return lambda conv, images, delta: by_einsum(conv, images, delta, **options(conv))


def changed_by(change):
    return lambda conv, images, delta: change(by_einsum(conv, images, delta), delta)


def reshaped_without_moving_the_channels(conv, images, delta):
    return (delta.reshape(-1, conv.out_channels).T @ input_rows(conv, images)).view_as(conv.weight)


def reshaping_the_patches(move):
    def conv_gradient(conv, images, delta):
        X = F.unfold(images, conv.kernel_size, conv.dilation, conv.padding, conv.stride).reshape(
            -1, conv.weight[0].numel()
        )
        return (move(delta).reshape(-1, conv.out_channels).T @ X).view_as(conv.weight)

    return conv_gradient


def by_autograd_on_a_copy(conv, images, delta):
    weight = conv.weight.detach().clone().requires_grad_()
    F.conv2d(images, weight, None, conv.stride, conv.padding, conv.dilation).backward(delta)
    return weight.grad


def window_by_window(conv, images, delta):
    (down, across), (tall, wide) = conv.stride, conv.dilation
    padded = np.pad(images.numpy(), [(0, 0), (0, 0), *((each, each) for each in conv.padding)])
    gradient = np.zeros(conv.weight.shape)
    for row, column in np.ndindex(delta.shape[2:]):
        window = padded[:, :, row * down :: tall, column * across :: wide]
        window = window[:, :, : conv.kernel_size[0], : conv.kernel_size[1]]
        gradient += np.tensordot(delta[:, :, row, column].numpy(), window, (0, 0))
    return gradient


def as_a_convolution(conv, images, delta):
    full = F.conv2d(images.transpose(0, 1), delta.transpose(0, 1), None, conv.dilation, conv.padding, conv.stride)
    return full.transpose(0, 1)[:, :, : conv.kernel_size[0], : conv.kernel_size[1]]


def row_by_row(G, M):
    return torch.stack([row - sum((row @ column) * column for column in M.T) for row in G])


WRONG = [
    (check_conv_gradient, cutting_with(lambda conv: {"stride": 1}), "layer's stride"),
    (check_conv_gradient, cutting_with(lambda conv: {"padding": 0}), "layer's padding"),
    (check_conv_gradient, cutting_with(lambda conv: {"dilation": 1}), "layer's dilation"),
    (check_conv_gradient, cutting_with(lambda conv: {"stride": conv.dilation, "dilation": conv.stride}), "by name"),
    (check_conv_gradient, cutting_with(lambda conv: {"kernel_size": 3}), "from conv.kernel_size"),
    (check_conv_gradient, cutting_with(lambda conv: {"kernel_size": conv.kernel_size[0]}), "need not be square"),
    (check_conv_gradient, cutting_with(lambda conv: {"stride": conv.stride[0]}), "each is a pair"),
    (check_conv_gradient, cutting_with(lambda conv: {"padding": conv.padding[1]}), "each is a pair"),
    (check_conv_gradient, cutting_with(lambda conv: {"dilation": conv.dilation[0]}), "each is a pair"),
    (check_conv_gradient, changed_by(lambda G, delta: G.flatten(1)), "weight's shape"),
    (check_conv_gradient, changed_by(lambda G, delta: G / len(delta)), "mean over the images"),
    (check_conv_gradient, changed_by(lambda G, delta: G / delta[:, 0].numel()), "mean over the patches"),
    (check_conv_gradient, changed_by(lambda G, delta: G.flatten(1).T.reshape(G.shape)), "XᵀΔ"),
    (check_conv_gradient, changed_by(lambda G, delta: -G), "other sign"),
    (check_conv_gradient, changed_by(lambda G, delta: G.flip(2, 3)), "flipped"),
    (check_conv_gradient, changed_by(lambda G, delta: G.view(4, 2, 3, 3)), "every size"),
    (check_conv_gradient, changed_by(lambda G, delta: G.squeeze()), "squeeze"),
    (check_conv_gradient, lambda conv, images, delta: by_einsum(conv, images[:1], delta[:1]), "off by"),
    (check_conv_gradient, lambda conv, images, delta: torch.autograd.grad(conv(images), conv.weight, delta), "asks"),
    (check_conv_gradient, reshaped_without_moving_the_channels, "channels must come last"),
    (check_conv_gradient, reshaping_the_patches(lambda delta: delta), "moves no number"),
    (check_conv_gradient, reshaping_the_patches(lambda delta: delta.movedim(1, -1)), "each column"),
    (check_conv_gradient, by_autograd_on_a_copy, "asks"),
    (check_project, lambda G, M: G @ M @ M.T, "Subtract"),
    (check_project, lambda G, M: G + G @ M @ M.T, "You added"),
    (check_project, lambda G, M: G @ M @ M.T - G, "sign"),
    (check_project, lambda G, M: G @ M, "coordinates"),
    (check_project, lambda G, M: G - M @ M.T @ G, "columns"),
    (check_project, lambda G, M: G - G @ M.T @ M, "M of shape (6, 2), your function raised"),
    (check_project, lambda G, M: G - G @ M[:, :1] @ M[:, :1].T, "first direction"),
    (check_project, lambda G, M: G - G @ M[:, :10] @ M[:, :10].T, "(50, 30)"),
    (check_project, lambda G, M: G @ (torch.eye(len(G)) - M @ M.T), "(4, 7)"),
    (check_project, lambda G, M: G @ (1 - M @ M.T), "off by"),
    (check_project, lambda G, M: F.normalize(G - G @ M @ M.T), "off by"),
    (check_project, lambda G, M: (G - G @ M @ M.T).round(decimals=6), "0.0001"),
    (check_project, lambda G, M: G.sub_(G @ M @ M.T), "changed an argument"),
]

RIGHT = [
    (check_conv_gradient, by_einsum),
    (check_conv_gradient, window_by_window),
    (check_conv_gradient, as_a_convolution),
    (check_project, row_by_row),
    (check_project, lambda G, M: G.numpy() @ (np.eye(len(M)) - M.numpy() @ np.linalg.pinv(M.numpy()))),
    (check_project, lambda G, M: G.float() @ (torch.eye(len(M)) - (M @ M.T).float())),
]
