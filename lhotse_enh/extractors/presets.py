"""Extractors by name, and from YAML files."""

from pathlib import Path
from typing import Any

import yaml

from lhotse_enh.errors import InputError
from lhotse_enh.extractors.base import ArrayExtractor
from lhotse_enh.extractors.gmm import DolphinFbank, FactorialFbank
from lhotse_enh.extractors.network import DolphinNetFbank
from lhotse_enh.extractors.plain import PlainFbank
from lhotse_enh.models.archive import kind_of

METHODS: dict[str, type[ArrayExtractor]] = {
    "dolphin": DolphinFbank,
    "factorial": FactorialFbank,
    "dolphin-net": DolphinNetFbank,
    "none": PlainFbank,
}
DEFAULT_METHOD = "dolphin-net"
_MAX_CONFIG_BYTES = 1 << 16
_PRESETS = (Path(__file__).parents[1] / "conf", Path(__file__).parents[2] / "conf")  # in a wheel, in a checkout


def make_extractor(
    method: str | None = None, config: str | Path | None = None, *, default: str = DEFAULT_METHOD, **overrides: Any
) -> ArrayExtractor:
    """``config`` is a YAML file or a preset's name. Overrides that are not None win over it.

    With no ``method``, the config's ``feature_type`` decides, then the kind of the model, then ``default``.
    """
    settings = _read(config) if config is not None else {}
    source = f"{config}: " if config is not None else ""
    named = settings.pop("feature_type", None)
    if named is not None:
        by_type = next((name for name, kind in METHODS.items() if str(named).lower() in (name, kind.key)), None)
        if by_type is None or method not in (None, by_type):
            wanted = METHODS[method].key if method in METHODS else " or ".join(kind.key for kind in METHODS.values())
            raise InputError(f"{source}feature_type is {named!r}, not {wanted}. Change the method or the config.")
        method = by_type
    overrides = {name: value for name, value in overrides.items() if value is not None}
    if method is None:
        method = _method_of(overrides.get("model", settings.get("model"))) or default
    if method not in METHODS:
        raise InputError(f"There is no method {method!r}. Give one of {', '.join(METHODS)}.")
    try:
        base = METHODS[method].config_type.from_dict(settings)
    except InputError as error:
        raise InputError(f"{source}{error}") from error
    return METHODS[method](base).replace(**overrides)


def _method_of(model: Any) -> str | None:
    return {"gmm": "dolphin", "network": "dolphin-net"}.get(kind_of(model)) if isinstance(model, str | Path) else None


class _Loader(yaml.SafeLoader):
    """Refuses what a flat list of settings never needs and could hide a mistake: a repeated key, an alias."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            keys = [key.value for key, _ in node.value]
            raise yaml.YAMLError(f"{max(keys, key=keys.count)} is set twice")
        return mapping

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("it has an alias")
        return super().compose_node(parent, index)


def _read(config: str | Path) -> dict[Any, Any]:
    presets = {path.stem: path for folder in _PRESETS for path in sorted(folder.glob("*.yaml"))}
    path = Path(config) if Path(config).exists() else presets.get(str(config))
    if path is None or path.is_dir():
        raise InputError(
            f"{config}: no such config file. Give a YAML file, or one of the presets {', '.join(presets)}."
        )
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_CONFIG_BYTES + 1)
        if len(content) > _MAX_CONFIG_BYTES:
            raise yaml.YAMLError(f"it is over {_MAX_CONFIG_BYTES >> 10} KiB")
        settings = yaml.load(content.decode("utf-8-sig").expandtabs(2), _Loader)
        if not isinstance(settings, dict):
            raise yaml.YAMLError("it holds no settings")
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{config}: not a readable config ({cause}). Write UTF-8 lines of 'name: value'.") from error
    return settings
