import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lhotse_enh.audio import clocks
from lhotse_enh.audio.excerpt import Excerpt
from lhotse_enh.audio.reading import Reader
from tests.scenes import RATE

AUDIO = np.arange(1, 61, dtype=np.float32).reshape(3, 20)
quick = settings(max_examples=200, deadline=None, derandomize=True)


def edges(low, high):
    return st.lists(st.integers(low, high), min_size=2, max_size=2).map(sorted)


@quick
@given(edges(-8, 28), edges(0, 20))
def test_a_stretch_is_the_same_whatever_part_of_it_is_at_hand(wanted, held):
    reader, rows = Reader(Excerpt.whole(AUDIO, RATE), RATE), np.array([2, 0, 0])
    expected = np.pad(AUDIO, ((0, 0), (8, 8)))[:, 8 + wanted[0] : 8 + wanted[1]]
    np.testing.assert_array_equal(reader.read_padded(*wanted), expected)
    np.testing.assert_array_equal(reader.read_beside(AUDIO[:, slice(*held)], held[0], rows, *wanted), expected[rows])


def test_what_is_at_hand_is_not_decoded_again():
    def read(first, last):
        decoded.extend(range(first, last))
        return AUDIO[:, first:last]

    decoded = []
    Reader(Excerpt(read, RATE, 20, 0, 20), RATE).read_beside(AUDIO[:, 5:15], 5, np.array([1]), 7, 17)
    assert not set(decoded) & set(range(5, 15))


@pytest.mark.parametrize("count", [0, 1, 3, 7])
def test_each_of_many_signals_gets_its_own_lag(count):
    sound, wanted = np.random.default_rng(0).standard_normal(6000, np.float32), [311 * n - 900 for n in range(count)]
    assert clocks.lags(sound[1000:5000], [sound[1000 - lag : 5000 - lag] for lag in wanted]) == wanted
