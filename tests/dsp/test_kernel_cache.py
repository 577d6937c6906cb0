"""The cache never runs stale code, and one that cannot be used costs only time."""

import gc
import importlib.util
import sys

import pytest
from numba.core import caching

from lhotse_enh.dsp import kernel_cache

KERNEL = """
from lhotse_enh.dsp.compiled import kernel
from lhotse_enh.helper import STEP

@kernel
def advance(x):
    return x + STEP
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports the kernel anew, as another process would."""
    monkeypatch.setattr(kernel_cache, "_ROOT", tmp_path)
    (tmp_path / "lhotse_enh").mkdir()
    (tmp_path / "lhotse_enh" / "user.py").write_text(KERNEL)

    def load(step):
        (tmp_path / "lhotse_enh" / "helper.py").write_text(f"STEP = {step}")
        kernel_cache._stamp.cache_clear()
        for name in ("helper", "user"):
            spec = importlib.util.spec_from_file_location(f"lhotse_enh.{name}", tmp_path / "lhotse_enh" / f"{name}.py")
            module = importlib.util.module_from_spec(spec)
            monkeypatch.setitem(sys.modules, spec.name, module)
            spec.loader.exec_module(module)
        return module.advance

    return load


def from_cache(advance):
    return advance(1), bool(advance.stats.cache_hits)


def test_a_change_to_an_imported_file_compiles_again(load):
    assert [from_cache(load(step)) for step in (1, 1, 20)] == [(2, False), (2, True), (21, False)]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_an_emptied_cache_file_is_replaced(load, tmp_path, suffix):
    advance = load(1)
    advance(1)
    (path,) = (tmp_path / advance.stats.cache_path).glob(f"user.*.{suffix}")
    path.write_bytes(b"")
    assert [from_cache(load(1)) for _ in range(2)] == [(2, False), (2, True)]


@pytest.mark.parametrize("at_import", [True, False])
def test_nowhere_to_write(load, monkeypatch, at_import):
    def refuse(_):
        raise PermissionError

    advance = None if at_import else load(1)
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    assert from_cache(advance or load(1)) == (2, False)


@pytest.mark.parametrize("terminal", [True, False])
def test_a_terminal_is_told_once_of_compiling(load, monkeypatch, capsys, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    for step, told in ((1, terminal), (1, False)):
        kernel_cache._announce.cache_clear()
        advance = load(step)
        assert (advance(1), advance(1.5)) == (2, 2.5) and gc.isenabled()
        assert capsys.readouterr().err.count("is compiling") == told
