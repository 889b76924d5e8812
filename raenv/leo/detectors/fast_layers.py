"""A faster form of a trained network, for the few dozen small zones of one slot.

At that size, torch spends longer on setting up a convolution or a pooling than on its arithmetic.
"""

import functools
from collections.abc import Callable

import torch
from torch import nn

from raenv.utils.torch_tools import use_float32_cpu_defaults, use_one_thread

type Layer = Callable[[torch.Tensor], torch.Tensor]

_MAX_MATRIX_SIZE = 2**15


def build_fast_network(network: nn.Module, zone_shape: tuple[int, int]) -> Layer:
    """Return an equivalent function of a batch of zones, with faster layers where possible."""
    if type(network) is not nn.Sequential:
        return network
    layers: list[Layer] = []
    with use_one_thread(), use_float32_cpu_defaults(), torch.no_grad():
        values = torch.zeros(1, *zone_shape)
        for layer in network:
            layers.append(_build_fast_layer(layer, values))
            values = layer(values)
    return functools.partial(_apply_layers, layers)


def _apply_layers(layers: list[Layer], values: torch.Tensor) -> torch.Tensor:
    for layer in layers:
        values = layer(values)
    return values


def _build_fast_layer(layer: nn.Module, zone: torch.Tensor) -> Layer:
    if type(layer) is nn.Conv1d and zone.numel() * layer(zone).numel() <= _MAX_MATRIX_SIZE:
        return _convert_to_matrix(layer, zone.shape[1:])
    if type(layer) is nn.MaxPool1d and _is_pairwise_pooling(layer):
        return _compute_pairwise_max
    return layer


def _convert_to_matrix(layer: nn.Module, shape: torch.Size) -> Layer:
    """Convert an affine layer into one matrix product, from its response to each unit input."""
    offset = layer(torch.zeros(1, *shape))
    matrix = (layer(torch.eye(shape.numel()).view(-1, *shape)) - offset).flatten(1)
    return functools.partial(_apply_matrix, matrix, offset.flatten(), offset.shape[1:])


def _apply_matrix(
    matrix: torch.Tensor, bias: torch.Tensor, shape: torch.Size, values: torch.Tensor
) -> torch.Tensor:
    return torch.addmm(bias, values.flatten(1), matrix).view(len(values), *shape)


def _is_pairwise_pooling(layer: nn.MaxPool1d) -> bool:
    parameters = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.ceil_mode
    return parameters == (2, 2, 0, 1, False)


def _compute_pairwise_max(values: torch.Tensor) -> torch.Tensor:
    return torch.maximum(values[..., :-1:2], values[..., 1::2])
