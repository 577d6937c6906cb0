"""CUDA graphs. A step is thousands of small kernels, which Python launches more slowly than a GPU runs them."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor


def replayed(step: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """``step``, recorded once for each set of arguments. It must draw its random numbers on the GPU."""
    memory, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    @functools.cache
    def recorded(*arguments: object) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            step(*arguments)  # fills the caches of windows, matrices and FFT plans
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), memory, stream):
            return graph, step(*arguments)

    def replay(*arguments: object) -> Tensor:
        graph, result = recorded(*arguments)
        graph.replay()
        return result.clone()

    return replay
