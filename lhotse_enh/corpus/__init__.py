"""From files and manifests to excerpts, and running work over whole corpora."""

from lhotse_enh.corpus.audio import load_audio
from lhotse_enh.corpus.failures import CorpusError
from lhotse_enh.corpus.inputs import read_cuts
from lhotse_enh.corpus.segments import excerpt_of

__all__ = ["CorpusError", "excerpt_of", "load_audio", "read_cuts"]
