import torch.nn.functional as F

from cltoolkit.course.lessons.n01_gradients_and_inputs import check_conv_gradient, check_project
from cltoolkit.models import input_rows


def without_the_layers_options(conv, images, delta):
    patches = F.unfold(images, conv.kernel_size)
    return (delta.flatten(2) @ patches.transpose(1, 2)).sum(0).view_as(conv.weight)


def reshaped_without_moving_the_channels(conv, images, delta):
    return (delta.reshape(-1, conv.out_channels).T @ input_rows(conv, images)).view_as(conv.weight)


WRONG = [
    (check_conv_gradient, without_the_layers_options, "stride"),
    (check_conv_gradient, reshaped_without_moving_the_channels, "channels must come last"),
    (check_project, lambda G, M: G @ M @ M.T, "Subtract"),
    (check_project, lambda G, M: G - M @ M.T @ G, "columns"),
]
