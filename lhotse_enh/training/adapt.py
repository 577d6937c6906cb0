"""A model for one corpus, from its noisy audio alone.

The bundled network splits each recording into speech and the rest. Its masks stand in for the separate
recordings that ``train_model`` needs.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from lhotse.cut import Cut

from lhotse_enh.analysis.planner import Planner
from lhotse_enh.audio.reading import Reader
from lhotse_enh.dsp import floors, maps
from lhotse_enh.dsp.channels import delay_and_sum
from lhotse_enh.dsp.compiled import f32
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.engine import offline
from lhotse_enh.engine.piece import Piece
from lhotse_enh.errors import InputError
from lhotse_enh.extractors import ArrayExtractor, DolphinFbank, DolphinNetFbank
from lhotse_enh.extractors.gmm import GmmConfig
from lhotse_enh.extractors.loading import gmm_model
from lhotse_enh.models import fitting, watson
from lhotse_enh.models.model import Model
from lhotse_enh.training.walking import visit

MIN_SECONDS = 20.0  # for one location model
_ITERATIONS = 15
_MAX_NOISE_FRAMES = 200_000  # on disk; past this, ever fewer stretches are added


def adapt_model(
    cuts: Iterable[Cut],
    extractor: ArrayExtractor | None = None,
    *,
    channels: Sequence[int] | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Model:
    """Refit the location models, the noise GMM and the speech GMM's channel to noisy array cuts.

    ``extractor`` gives the model to start from and the ``target``; with ``auto``, supervisions are used.
    The starting model's locations stay beside the new ones, for recordings that they explain better.
    """
    config = (extractor or DolphinFbank()).config
    if not isinstance(config, GmmConfig):
        raise InputError("Only dolphin and factorial have a model to adapt. dolphin-net needs none; use it as it is.")
    adaptation = _Adaptation(gmm_model(config), seed)

    def use(_: Cut, reader: Reader) -> None:
        for piece in offline.pieces(Planner(reader, config.target), adaptation.teacher):
            if len(piece.block.repair.rows) > 1:
                adaptation.add(piece)

    visit(cuts, channels, "audio", progress, use)
    return adaptation.result()


class _Adaptation:
    """Recordings share a new location model when the same old one suits them best."""

    def __init__(self, start: Model, seed: int) -> None:
        self.start, self.rng = start, np.random.default_rng(seed)
        self.teacher = DolphinNetFbank().replace(noise_floor=None, dereverberate=False).method()
        self.places: dict[int, list[fitting.Places]] = defaultdict(lambda: [fitting.Places(seed) for _ in range(2)])
        self.noise = fitting.Spectra(start.framing.num_bins, start.num_bands)
        self.speech_power, self.num_frames = np.zeros(start.num_bands), 0

    def add(self, piece: Piece) -> None:
        framing, block, span, origin = self.start.framing, piece.block, piece.span, piece.origin
        heard = piece.samples() / f32(max(block.level, 1e-30))
        speech = delay_and_sum(framing.steer(heard[None, span.start - origin : span.stop - origin], np.zeros(1)))
        stft = framing.steer(block.part(span.start, span.stop), span.delays)
        kept, rest = maps.power(speech), maps.power(delay_and_sum(stft) - speech)
        total = kept + rest + f32(floors.POWER)
        for places, share in zip(self.places[self.start.likeliest_location(stft)], (kept, rest), strict=True):
            places.add(stft, (share / total) ** 2)
        self.num_frames += kept.shape[1]
        self.speech_power += maps.pool(kept, self.start.bands).sum(1) / (kept.mean() + floors.POWER)
        if self.rng.random() * self.num_frames < _MAX_NOISE_FRAMES:
            self.noise.add(rest)

    def result(self) -> Model:
        start, least = self.start, MIN_SECONDS * SAMPLING_RATE / self.start.framing.shift
        locations = [
            watson.Location(
                speech.fit(start.locations[index].speech, _ITERATIONS),
                noise.fit(start.locations[index].noise, _ITERATIONS),
                True,
            )
            for index, (speech, noise) in sorted(self.places.items())
            if speech.sample.seen >= least
        ]
        if not locations or not self.noise.bands.count:
            raise InputError(f"There is too little audio to adapt to. Give {MIN_SECONDS:g} s or more from one array.")
        return dataclasses.replace(
            start,
            speech=fitting.recolour(start.speech, self.speech_power / self.num_frames, start.bands),
            noise=fitting.specialise(start.noise, self.noise),
            locations=(*locations, *start.locations),
        )
