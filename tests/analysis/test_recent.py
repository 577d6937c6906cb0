import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from lhotse_enh.audio.recent import Recent


@settings(max_examples=100, deadline=None, derandomize=True)
@given(sizes=st.lists(st.integers(0, 40), max_size=20), length=st.integers(1, 15))
def test_the_newest_chunk_and_what_came_before_it_can_be_read(sizes, length):
    recent, stream, done = Recent(2, length), np.arange(1600, dtype=np.float32).reshape(2, -1), 0
    for size in sizes:
        recent.append(stream[:, done : done + size])
        wanted = stream[:, max(done - length, 0) : done + size]
        np.testing.assert_array_equal(recent.between(done - length, done + size + 5), wanted)
        done += size
