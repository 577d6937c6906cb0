"""Runs the ``python`` and ``bash`` blocks of the README and the docs. Blocks fenced ``sh`` need more than this."""

import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from lhotse import CutSet

from tests.corpora import array_cut, cli, require, save
from tests.scenes import desk, gusts, voice

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(page.read_text())]


def prepare(folder: Path) -> None:
    """What the pages take their reader to have.

    ``audio/`` holds two-microphone meetings, listed with their supervisions in ``cuts.jsonl.gz`` and in the Kaldi
    directory ``data/dev``. ``clean/`` (also as ``clean.jsonl.gz``), ``noise/`` and ``rirs/`` hold mono speech, mono
    noise and two-microphone responses. ``room/`` holds an array's ``speech``, its ``noise``, and their sum, ``noisy``.
    """
    for name in ("examples", "conf"):
        if (ROOT / name).exists():
            shutil.copytree(ROOT / name, folder / name)
    turns = [("ann", 0.1, 1.2), ("bob", 1.0, 2.0)]
    meetings = CutSet([array_cut(folder / "audio", f"meeting{n}", 2, turns, seed=n) for n in (1, 2)])
    meetings.to_file(folder / "cuts.jsonl.gz")
    clean = [array_cut(folder / "clean", f"utt{n}", 2, [(f"spk{n}", 0, 2)], channels=1, seed=n) for n in (1, 2)]
    CutSet(clean).to_file(folder / "clean.jsonl.gz")
    rng = np.random.default_rng(0)
    for n in range(3):
        save(folder / "noise" / f"noise{n}.wav", rng.normal(0, 0.05, 32000))
        save(folder / "rirs" / f"position{n}.wav", rng.normal(0, 0.2, (2, 800)) * np.exp(-np.arange(800) / 100))
    speech, noise = desk().place(voice(0, 75), 2), desk().place(gusts(75), 1)
    for name, samples in (("speech", speech), ("noise", noise), ("noisy", speech + noise)):
        save(folder / "room" / name / "a.wav", samples)
    supervisions = [each for cut in meetings for each in cut.supervisions]
    tables = {
        "wav.scp": [f"{cut.id} audio/{cut.id}.wav" for cut in meetings],
        "segments": [f"{each.id} {each.recording_id} {each.start} {each.end}" for each in supervisions],
        "utt2spk": [f"{each.id} {each.speaker}" for each in supervisions],
        "text": [f"{each.id} {each.text}" for each in supervisions],
    }
    (folder / "data" / "dev").mkdir(parents=True)
    for name, lines in tables.items():
        (folder / "data" / "dev" / name).write_text("".join(f"{line}\n" for line in sorted(lines)))


def run_bash(block: str) -> None:
    for line in block.replace("\\\n", " ").splitlines():
        program, *arguments = shlex.split(line, comments=True) or [""]
        if program == "lhotse-enh":
            cli(*arguments)
        elif program:
            require(program)
            subprocess.run(["bash", "-o", "pipefail", "-c", line], check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    prepare(tmp_path)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, block in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(block, str(page), "exec"), names)
        else:
            run_bash(block)


def test_the_api_reference_is_current():
    made = runpy.run_path(str(ROOT / "docs/make_api.py"))
    assert made["PAGE"].read_text(encoding="utf-8") == made["page"](), "run python docs/make_api.py"


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                path,
                anchor,
            )
