import pytest

from recipes.common import judges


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
