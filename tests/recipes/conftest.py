import pytest
from click.testing import CliRunner

from recipes.common import judges
from tests.corpora import save
from tests.scenes import gusts, voice


@pytest.fixture
def heard(monkeypatch):
    """Replaces every judge by one that always hears "one two". Gives the list of waveforms that it was played."""
    played = []

    def judge(waves):
        played.extend(waves)
        return ["One, two."] * len(waves)

    for name in judges.JUDGES:
        monkeypatch.setitem(judges.JUDGES, name, judge)
    return played


@pytest.fixture
def run(tmp_path):
    def call(recipe, *arguments):
        arguments = [*arguments, "--work", tmp_path, "--results", tmp_path / "RESULTS.md"]
        result = CliRunner().invoke(recipe, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    return call


@pytest.fixture
def corpora(tmp_path):
    for n in range(2):
        save(tmp_path / "speech" / f"{n}-a.wav", voice(n))
        save(tmp_path / "noise" / f"{n}.wav", gusts(seed=n))
    return "--speech", tmp_path / "speech", "--noise", tmp_path / "noise"
