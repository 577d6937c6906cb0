"""Models, read once a process, and held against the settings that use them."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lhotse_enh.errors import InputError

if TYPE_CHECKING:
    from lhotse_enh.extractors.gmm import GmmConfig
    from lhotse_enh.models.model import Model


def cached[T](load: Callable[..., T], path: str | None) -> T:
    """``load(path)``, again only if the file has changed."""
    status = Path(path).stat() if path and Path(path).is_file() else None
    return _load(load, status and (status.st_ino, status.st_mtime_ns, status.st_size), path)


@functools.lru_cache(maxsize=8)
def _load(load: Callable[..., Any], _stamp: object, path: str | None) -> Any:
    return load(path)


def gmm_model(config: GmmConfig) -> Model:
    from lhotse_enh.models.model import Model

    model = cached(Model.load, config.model)
    for name, wanted in config.model_settings().items():
        if model.settings[name] != wanted:
            raise InputError(
                f"{config.model or 'The bundled model'} has {name} {model.settings[name]}, and the config asks for "
                f"{wanted}. Leave the setting out, or train a model with this config."
            )
    return model
