"""What lies above 8 kHz."""

from dataclasses import replace

import numpy as np
import pytest
import soxr
from scipy.signal import welch

from lhotse_enh.analysis.localisation import WINDOW
from lhotse_enh.analysis.plan import Span
from lhotse_enh.audio.block import Block
from lhotse_enh.audio.excerpt import Excerpt
from lhotse_enh.audio.reading import Reader
from lhotse_enh.audio.repair import Repair
from lhotse_enh.dsp.channels import delay_and_sum
from lhotse_enh.dsp.stft import Framing
from lhotse_enh.engine.high_band import HighBand
from lhotse_enh.engine.mixing import waveform_at
from lhotse_enh.engine.steering import aim
from lhotse_enh.extractors import make_extractor
from lhotse_enh.methods.base import Estimate
from tests.scenes import EXTRACTORS, RATE, hiss, voice

DELAYS = np.array([0, 1.1, -2.3]) / RATE


def delayed(mono, delays, rate):
    phases = np.outer(delays, np.fft.rfftfreq(len(mono), 1 / rate))
    return np.fft.irfft(np.fft.rfft(mono) * np.exp(-2j * np.pi * phases), len(mono)).astype(np.float32)


def through(audio, rate, spans, gain=1.0, repair=None, wanted=None):
    """The output of a method that only delays, sums and scales."""
    reader = Reader(Excerpt.whole(audio, rate), RATE)
    lag = repair.lag if repair else 0
    block = Block.of(reader.read_padded(lag, reader.length + lag), 0, repair)
    aimed = [aim(block, span, Framing(1024, 256)) for span in spans]
    pieces = [each.piece(Estimate(delay_and_sum(each.steered.stft), level=gain)) for each in aimed]
    return np.concatenate(list(waveform_at(pieces, reader, wanted or rate)))


def response(output, source, rate):
    """In dB, in bins 250 Hz wide from 1 kHz to nine tenths of the band."""
    (hertz, after), (_, before) = (welch(each, rate, nperseg=rate // 250) for each in (output, source))
    return 10 * np.log10(after / before)[(hertz > 1000) & (hertz < 0.45 * rate)]


@pytest.mark.parametrize(
    ("rate", "wanted", "gain"), [(48000, 48000, 1), (44100, 44100, 0.1), (22050, 22050, 1), (48000, 32000, 0.5)]
)
def test_the_response_is_flat_across_the_crossover_and_the_spans(rate, wanted, gain):
    source = hiss(rate, 0.1)
    spans = [Span(0, 7001, DELAYS), Span(7001, RATE, DELAYS)]
    output = through(delayed(source, DELAYS, rate), rate, spans, gain, wanted=wanted)
    source = gain * soxr.resample(source, rate, wanted)
    assert np.abs(response(output, source, wanted)).max() < 0.3
    assert (output - source).std() < 0.05 * source.std()


def test_it_is_repaired_as_its_block():
    source, lag = hiss(48000, 0.1), 400
    late = delayed(source, DELAYS + lag / RATE, 48000) * np.float32([[1], [-1], [0.25]]) + np.float32(0.3)
    audio = np.vstack([hiss((1, 48000), 1, seed=1), late])
    repair = replace(Repair.of(4, np.array([1, 2, 3]), np.array([1.0, -1, 4])), lag=lag)
    output = through(audio, 48000, [Span(0, RATE, DELAYS)], repair=repair)
    assert (output - source)[:40000].std() < 0.05 * source.std()


def test_it_follows_a_talker_who_moves():
    source, windows = hiss(48000, 0.1), RATE // WINDOW
    track = np.where(np.arange(windows)[:, None] < 2, DELAYS, -DELAYS)
    audio = np.where(np.arange(48000) < 6 * WINDOW, delayed(source, DELAYS, 48000), delayed(source, -DELAYS, 48000))
    output = through(audio, 48000, [Span(0, RATE, DELAYS, track=track)])
    assert np.abs(response(output, source, 48000)).max() < 0.5


def bright():
    """A voice at 48 kHz whose top octave is repeated above 8 kHz, with a pause after it; and the same in hiss."""
    speech = soxr.resample(np.pad(voice(0, 3), (0, RATE)), RATE, 48000)
    spectrum = np.fft.rfft(speech)
    top = spectrum[4 * 4000 : 4 * 7000]
    spectrum[4 * 7000 : 4 * 22000] = np.tile(top, 5)
    clean = delayed(np.fft.irfft(spectrum), DELAYS[:2], 48000)
    return clean, clean + hiss(clean.shape, 0.3 * above(clean[0]).std())


def above(samples, hertz=9000):
    return np.fft.irfft(np.fft.rfft(samples) * (np.fft.rfftfreq(len(samples), 1 / 48000) > hertz))


@pytest.mark.parametrize("name", EXTRACTORS)
def test_audio_and_features_stay_full_band(name):
    (clean, noisy), extractor = bright(), EXTRACTORS[name].replace(sampling_rate=48000)
    output = extractor.enhance(noisy, 48000)
    kept, wanted, heard = above(output), above(clean[0]), above(noisy[0])
    assert abs(20 * np.log10(kept @ wanted / (wanted @ wanted))) < 4
    assert kept[-24000:].std() < 0.7 * heard[-24000:].std()
    plain = make_extractor("none", sampling_rate=48000).extract(np.stack([output] * 2), 48000)
    assert np.abs(extractor.extract(noisy, 48000) - plain)[:, -8:].mean() < 0.5


def test_the_level_changes_nothing_else():
    noisy, extractor = bright()[1], EXTRACTORS["dolphin"]
    loud, faint = (extractor.enhance(noisy * np.float32(scale), 48000) / scale for scale in (1, 2**-16))
    assert above(loud - faint).std() < 0.01 * above(loud).std()


def test_it_does_not_run_for_16_khz(monkeypatch):
    monkeypatch.delattr(HighBand, "samples")
    noisy = bright()[1][:, :72000]
    for extractor in (EXTRACTORS["dolphin"], EXTRACTORS["direct"]):
        assert len(extractor.extract(noisy, 48000)) == 150
        assert len(extractor.replace(sampling_rate=48000).extract(noisy[:, ::3], RATE)) == 150


def test_an_excerpt_is_in_step_with_its_place_in_the_recording():
    (clean, noisy), (start, stop) = bright(), (48001, 100003)
    excerpt = replace(Excerpt.whole(noisy, 48000), start=start, stop=stop)
    kept = above(np.concatenate(list(EXTRACTORS["dolphin"].audio_blocks(excerpt))))
    assert np.corrcoef(kept, above(clean[0, start:stop]))[0, 1] > 0.9


@pytest.mark.parametrize(("rate", "length"), [(16001, 9000), (48000, 1), (44100, 700), (384000, 50001)])
def test_odd_rates_and_scraps_keep_their_length(rate, length):
    output = EXTRACTORS["dolphin"].enhance(hiss((2, length), 0.1), rate)
    assert (output.shape, output.dtype) == ((length,), np.float32)
    assert np.abs(output).max() < 1
