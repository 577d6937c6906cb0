"""Who spoke when, from the microphones alone.

observations   a block's dereverberated STFT, and where in it speech is
seeds          a first guess at the places that the block's speech comes from
mixture        a spatial mixture model, which says which place each STFT point is from
clusters       what is kept of each place: its activity, its spatial covariance and the voice heard there
linking        places that are one speaker, within a block and across hours
activity       each speaker's turns
blocks         reading a block at a time, from the microphones that work
diarizer       the loop over blocks
floor          the one speaker at a time whom a single stream keeps
"""

from lhotse_enh.errors import InputError

MAX_SPEAKERS = 32


def check_num_speakers(num_speakers: int | None) -> None:
    if num_speakers is not None and not (type(num_speakers) is int and 1 <= num_speakers <= MAX_SPEAKERS):
        raise InputError(
            f"The number of speakers is {num_speakers!r}. Give a whole number from 1 to {MAX_SPEAKERS}, "
            "or leave it out to have it found."
        )
