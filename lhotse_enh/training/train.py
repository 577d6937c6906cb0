"""A model from separate speech and noise recordings."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from lhotse.cut import Cut
from tqdm import tqdm

from lhotse_enh.analysis.plan import Span
from lhotse_enh.analysis.planner import Planner, Target
from lhotse_enh.audio.block import Block
from lhotse_enh.audio.reading import Reader
from lhotse_enh.dsp import maps
from lhotse_enh.dsp.channels import delay_and_sum
from lhotse_enh.dsp.mel import SAMPLING_RATE
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.errors import InputError
from lhotse_enh.extractors.gmm import GmmConfig
from lhotse_enh.models import fitting, watson
from lhotse_enh.models.model import Model
from lhotse_enh.training.walking import visit

_PAPER = {"stft_length": 0.1, "stft_shift": 0.025, "num_bands": 40, "num_gaussians": 256, "num_location_components": 4}
_DIRECTIONS = 256  # of the speech, remembered for steering the noise


def train_model(
    speech: Iterable[Cut],
    noise: Iterable[Cut],
    config: GmmConfig | None = None,
    *,
    speaker_dependent: bool = False,
    measured: bool = True,
    array_of: Callable[[Cut], Hashable] = lambda cut: cut.num_channels,
    channels: Sequence[int] | None = None,
    iterations: int = 20,
    seed: int = 0,
    progress: bool = True,
    report: Callable[[str, float], None] = lambda source, likelihood: None,
) -> Model:
    """Fit spectral GMMs to all cuts, and location models to those with two or more microphones.

    :param config: gives the model's front end and sizes (by default the DOLPHIN paper's), and the ``target``.
    :param speaker_dependent: also fit a speech GMM for each speaker that supervisions name.
    :param measured: the cuts come from the array and the room that the model is for, so it can be trusted further.
    :param array_of: cuts for which this is equal share a location model.
    :param report: gets "speech" or "noise" and the held-out log likelihood of a frame, after each iteration.
    """
    config = config or GmmConfig()
    settings = _PAPER | config.model_settings()
    length, shift = (round(settings[name] * SAMPLING_RATE) for name in ("stft_length", "stft_shift"))
    num_bands, components = int(settings["num_bands"]), int(settings["num_location_components"])
    if length % 2 or 2 * shift > length or 8 * num_bands > length:
        raise InputError(
            f"Frames of {length} samples every {shift} cannot carry {num_bands} bands. "
            "Use an even length of at least twice the shift, and 8 samples or more a band."
        )
    reading = _Reading(Framing(length, shift), num_bands, config.target, array_of, speaker_dependent, seed)
    visit(speech, channels, "speech", progress, reading.add_speech)
    visit(noise, channels, "noise", progress, reading.add_noise)

    with tqdm(total=2 * iterations, desc="Fitting", disable=not progress) as bar:

        def fit(name: str) -> fitting.Spectral:
            def step(likelihood: float) -> None:
                bar.set_postfix_str(f"{name}: held-out log likelihood {likelihood:.2f} a frame", refresh=False)
                bar.update()
                report(name, likelihood)

            try:
                return fitting.fit_spectral(
                    reading.spectra[name], int(settings["num_gaussians"]), iterations, seed, step
                )
            except InputError as error:
                raise InputError(f"Too little {name}: {error}") from error

        speech_model, noise_model = fit("speech"), fit("noise")
    start = watson.initial_watson(reading.framing.num_bins, components)
    locations = [
        watson.Location(places["speech"].fit(start, iterations), places["noise"].fit(start, iterations), measured)
        for places in reading.places.values()
        if len(places) == 2
    ]
    if len(locations) < len(reading.places):
        raise InputError("Some array has speech but no noise, or the reverse. Give both from the same microphones.")
    if not locations:
        bundled = Model.load()
        if bundled.framing != reading.framing or bundled.settings["num_location_components"] != components:
            raise InputError("Mono audio holds no location. Give array recordings, or keep the default front end.")
        locations = list(bundled.locations)
    speakers = {name: fitting.specialise(speech_model, spectra) for name, spectra in reading.speakers.items()}
    return Model(reading.framing, speech_model, noise_model, tuple(locations), speakers)


@dataclass
class _Reading:
    """What one pass over the audio leaves for the fitting."""

    framing: Framing
    num_bands: int
    target: Target
    array_of: Callable[[Cut], Hashable]
    speaker_dependent: bool
    seed: int
    places: dict[Hashable, dict[str, fitting.Places]] = field(default_factory=lambda: defaultdict(dict))
    speakers: dict[str, fitting.Spectra] = field(default_factory=dict)
    _directions: dict[Hashable, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    _turn: Iterator[int] = field(default_factory=itertools.count)

    def __post_init__(self) -> None:
        self.spectra = {name: fitting.Spectra(self.framing.num_bins, self.num_bands) for name in ("speech", "noise")}

    def add_speech(self, cut: Cut, reader: Reader) -> None:
        planner, known = Planner(reader, self.target, repair=False), self._directions[self.array_of(cut)]
        named = {str(each.speaker) for each in cut.supervisions if each.speaker and self.speaker_dependent}
        for ((plan, scene),) in planner:
            for span in plan.spans:
                powers = self._add("speech", cut, scene.block, span)
                if len(known) < _DIRECTIONS:
                    known.append(span.delays)
                for name in sorted(named):
                    for stretch in planner.timeline.only(planner.timeline.speakers == name, span.start, span.stop):
                        first, last = ((edge - span.start) // self.framing.shift for edge in stretch)
                        if name not in self.speakers:
                            self.speakers[name] = fitting.Spectra(len(powers), self.num_bands, self.spectra["speech"])
                        self.speakers[name].add(powers[:, first : last + 1])

    def add_noise(self, cut: Cut, reader: Reader) -> None:
        """Noise is heard through beams at the talkers, so it is steered as the speech was."""
        for ((plan, scene),) in Planner(reader, "front", repair=False):
            block = scene.block
            known = [each for each in self._directions[self.array_of(cut)] if len(each) == len(block.audio)]
            delays = known[next(self._turn) % len(known)] if known else np.zeros(len(block.audio))
            self._add("noise", cut, block, Span(plan.start, plan.stop, delays))

    def _add(self, source: str, cut: Cut, block: Block, span: Span) -> np.ndarray:
        stft = self.framing.steer(block.part(span.start, span.stop), span.delays)
        powers = maps.power(delay_and_sum(stft))
        self.spectra[source].add(powers)
        if len(block.audio) > 1:
            places = self.places[self.array_of(cut)]
            if source not in places:
                places[source] = fitting.Places(self.seed)
            places[source].add(stft, fitting.presence(powers, source == "speech"))
        return powers
