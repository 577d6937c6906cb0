from itertools import pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from lhotse_enh.audio.stretches import inside, runs


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.booleans(), max_size=30), st.integers(0, 4))
def test_runs_hold_the_true_values_and_the_short_gaps_between_them(flags, bridge):
    true, found = np.flatnonzero(flags), runs(np.array(flags, bool), bridge)
    wanted = [any(a <= at <= b and b - a <= bridge + 1 for a in true for b in true) for at in range(len(flags))]
    assert inside(np.arange(len(flags)), found).tolist() == wanted
    assert all(later[0] - earlier[1] > bridge for earlier, later in pairwise(found))
