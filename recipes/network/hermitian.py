"""Small Hermitian systems by the million, in torch. Matrices are (..., channels, channels), and complex.

They are *packed* as channels² real numbers, the real part plus the imaginary. A packed A times a packed x xᴴ is xᴴ A x.
"""

import math

import torch
from torch import Tensor


def outer_products(stft: Tensor) -> Tensor:
    """(..., channels, frames) to packed (..., channels², frames)."""
    real, imag = stft.real.contiguous(), stft.imag.contiguous()
    products = (real + imag)[..., None, :] * real[..., None, :, :]
    return products.addcmul_((imag - real)[..., None, :], imag[..., None, :, :]).flatten(-3, -2)


def pack(matrices: Tensor) -> Tensor:
    return (matrices.real + matrices.imag).flatten(-2)


def unpack(packed: Tensor) -> Tensor:
    halves = 0.5 * packed.unflatten(-1, (math.isqrt(packed.shape[-1]), -1))
    return torch.complex(halves + halves.mT, halves - halves.mT)


def mean_diagonal(packed: Tensor) -> Tensor:
    """As (..., 1)."""
    return packed[..., :: math.isqrt(packed.shape[-1]) + 1].mean(-1, keepdim=True)


def identity(matrices: Tensor) -> Tensor:
    return torch.eye(matrices.shape[-2], device=matrices.device)


def solve(matrices: Tensor, right: Tensor, loading: float) -> tuple[Tensor, Tensor]:
    """(matrices + loading)⁻¹ right, and the log determinant. The matrices' diagonals are about one.

    By Gauss and Jordan, since a library takes far longer for each matrix than its arithmetic does.
    """
    units, pivots = identity(matrices), []
    system = torch.cat([matrices + loading * units, right], -1)
    for index, unit in enumerate(units):
        column, rest = system.split([1, system.shape[-1] - 1], -1)
        pivots.append(column[..., index, None, :].real.clamp(min=loading))
        system = torch.addcmul(rest, unit[:, None] - column, rest[..., index, None, :] / pivots[-1])
    return system, torch.cat(pivots, -1).log().sum(-1)
