"""Writes api.md from the package's signatures and docstrings. A test fails if the page is out of date."""

import dataclasses
import inspect
import re
from annotationlib import Format
from collections.abc import Iterator
from pathlib import Path

import lhotse_enh
from lhotse_enh import training
from lhotse_enh.corpus.runner import Runner
from lhotse_enh.corpus.segment_runner import SegmentRunner
from lhotse_enh.extractors.config import ArrayConfig, FbankOptions
from lhotse_enh.extractors.gmm import GmmConfig
from lhotse_enh.extractors.online import OnlineFbank

PAGE = Path(__file__).with_name("api.md")
_HEAD = "# API reference\n\n`python docs/make_api.py` writes this page from the docstrings."
_BASES = FbankOptions, ArrayConfig, GmmConfig, OnlineFbank, Runner, SegmentRunner
_MEMBERS = {  # what is listed here is promised to users; other methods are the package's own
    *("extract", "enhance", "extract_batch", "replace", "other_talker_alone", "write", "features", "mixture", "save"),
    *("accept_waveform", "input_finished", "num_frames_ready", "get_frame", "pop", "take_audio"),
}
_SECTIONS = {
    "`lhotse_enh`": [getattr(lhotse_enh, name) for name in lhotse_enh.__all__],
    "`lhotse_enh.training`": [getattr(training, name) for name in training.__all__],
    "What those classes inherit": _BASES,
}


def _signature(thing: object, names: set[str] | None = None) -> str:
    """Without annotations, which would bury the names. ``names`` picks parameters."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(thing, annotation_format=Format.STRING).parameters.values()
        if each.name != "self" and (names is None or each.name in names)
    ]
    text = re.sub(r"<class '(?:\w+\.)*(\w+)'>", r"\1", str(inspect.Signature(parameters)))
    return re.sub(r"<function <lambda> at \w+>|<factory>", "...", text)


def _text(doc: str) -> str:
    return re.sub(r"^:param (\w+):", r"- `\1`:", inspect.cleandoc(doc).replace("``", "`"), flags=re.MULTILINE)


def _entry(thing: type) -> Iterator[str]:
    name, doc = thing.__name__, thing.__doc__ or ""
    yield f"### {name}"
    if not inspect.isclass(thing):
        yield from (f"`{name}{_signature(thing)}`", _text(doc))
        return
    if "__init__" in vars(thing):
        own = set(inspect.get_annotations(thing)) if dataclasses.is_dataclass(thing) else None
        yield f"`{name}{_signature(thing.__init__, own)}`"
    if not doc.startswith(f"{name}("):  # which is a dataclass's stand-in for none
        yield _text(doc)
    listed = [each for section in _SECTIONS.values() for each in section]
    if base := next((each for each in thing.__mro__[1:] if each in listed), None):
        yield f"It also has all of [{base.__name__}](#{base.__name__.lower()})."
    yield "\n".join(
        f"- `{key}{'' if isinstance(member, property) else _signature(member)}`: "
        + " ".join(_text(member.__doc__).split())
        for key, member in vars(thing).items()
        if key in _MEMBERS and inspect.isfunction(getattr(member, "fget", member))
    )


def page() -> str:
    parts = [_HEAD]
    for title, things in _SECTIONS.items():
        parts += [f"## {title}", *(part for thing in things for part in _entry(thing))]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
