"""The compiled networks against float arithmetic, and against the torch modules that are trained."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lhotse_enh import InputError
from lhotse_enh.models import archive
from lhotse_enh.nn.linear import ANY, Linear, apply
from lhotse_enh.nn.networks import MaskNetwork, NetworkSettings
from lhotse_enh.nn.stage import MEMORY, Past
from recipes.network import context, modules
from tests.reference.rounding import as_it_runs, in_eight_bits

quick = settings(max_examples=30, deadline=None, derandomize=True)
f32 = np.float32


@numba.njit
def applied(linear, rows, base, least):
    return apply(linear, 0, rows, base, least)


@quick
@given(st.integers(1, 11), st.integers(1, 70), st.integers(1, 70), st.booleans(), st.booleans())
def test_a_linear_layer_of_any_size(count, inputs, outputs, one_base, rectified):
    rng = np.random.default_rng(inputs)
    rows = (rng.normal(size=(count, inputs)) * 10 ** rng.uniform(-4, 4, (count, 1))).astype(f32)
    matrix = (rng.normal(size=(outputs, inputs)) * 10 ** rng.uniform(-4, 4, (outputs, 1))).astype(f32)
    base = rng.standard_normal((1 if one_base else count, outputs), f32)
    found = applied(Linear.of(matrix[None]), rows, base, 0.0 if rectified else ANY)
    wanted = base + (rows.clip(0) if rectified else rows).astype(float) @ in_eight_bits(matrix).T
    scale = np.outer(np.linalg.norm(rows, axis=1), np.linalg.norm(matrix, axis=1))
    assert (np.abs(found - wanted) < 1e-4 * scale + 1e-6).all()


@pytest.mark.parametrize("row", [np.ones(5000), np.eye(5000)[0], np.zeros(5000)])
def test_the_largest_products_do_not_overflow(row):
    rows = np.stack([row, -row]).astype(f32)
    np.testing.assert_allclose(
        applied(Linear.of(rows[None]), rows, np.zeros((1, 2), f32), ANY), rows @ rows.T, rtol=3e-3
    )


@pytest.mark.parametrize("cpu", [{"NUMBA_CPU_NAME": "generic"}, {"NUMBA_ENABLE_AVX": "0"}])
def test_a_cpu_without_the_instruction_gives_the_same_products(cpu, tmp_path):
    code = (
        "import numba, numpy as np; from lhotse_enh.nn.linear import Linear, apply\n"
        "x, run = np.eye(5, 7, dtype='f') - 0.5, numba.njit(lambda each, x, base: apply(each, 0, x, base, -1e30))\n"
        "np.testing.assert_allclose(run(Linear.of(x[None]), x, 0 * x[:1]), x @ x.T, atol=1e-3)"
    )
    subprocess.run([sys.executable, "-c", code], env=os.environ | cpu | {"NUMBA_CACHE_DIR": str(tmp_path)}, check=True)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """One network of awkward sizes, as it is trained and as it is run."""
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("network") / "odd.npz"
    modules.MaskNetwork(NetworkSettings(256, 64, num_bands=13, width=21, hidden=35, depth=5)).save(path)
    return as_it_runs(modules.MaskNetwork.load(path)), MaskNetwork.load(path), path


@quick
@given(frames=st.integers(1, 60))
def test_a_whole_recording(pair, frames):
    rng = np.random.default_rng(frames)
    maps, state = rng.standard_normal((4, 13, frames), f32), rng.standard_normal((-(-frames // 2), 21), f32)
    wanted = pair[0].refine(torch.from_numpy(maps), torch.from_numpy(state))
    for found, expected in zip(pair[1].refine(maps, None, state), wanted, strict=True):
        np.testing.assert_allclose(found, expected.detach(), atol=2e-3)


@pytest.mark.parametrize("steps", [1, 2, 3, 12])
def test_a_stream_longer_than_its_memory(pair, steps):
    maps, past = np.random.default_rng(steps).standard_normal((5, 13, 3 * MEMORY), f32) + 1, Past()
    found = [pair[1].prior(chunk.copy(), past)[0] for chunk in np.split(maps, 3 * MEMORY // (2 * steps), 2)]
    wanted = pair[0].prior(torch.from_numpy(maps), 0.0, context.Past(steps))[0]
    np.testing.assert_allclose(np.concatenate(found, 2), wanted.detach(), atol=2e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"depth": 10**12}, "no prior.blocks.5"), ({"depth": 4}, "no place for"), ({"width": 10**9}, "no prior.stem")],
)
def test_settings_that_do_not_fit_the_weights_are_refused(pair, tmp_path, change, message):
    with archive.read(pair[2], "network") as (header, weights):
        archive.write(tmp_path / "bad.npz", "network", header | change, weights)
    with pytest.raises(InputError, match=f"bad.npz.*{message}"):
        MaskNetwork.load(tmp_path / "bad.npz")
