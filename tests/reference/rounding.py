"""The networks' weights as the kernels hold them."""

import numpy as np
import torch


def in_eight_bits(matrix):
    steps = np.abs(matrix).max(1, keepdims=True) / np.float32(127)
    return np.rint(matrix / steps) * steps


def as_it_runs(network):
    for weight in network.parameters():
        if weight.ndim == 2:
            weight.data = torch.from_numpy(in_eight_bits(weight.detach().numpy()))
    return network
