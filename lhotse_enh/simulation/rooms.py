"""Random microphone arrays in random rooms.

The early reflections are pyroomacoustics' image sources. The tail is a diffuse field that decays at the
room's rate, which costs a hundredth of what following the images to the end would.
"""

from dataclasses import dataclass

import numpy as np
import scipy.fft

from lhotse_enh.errors import InputError

SPEED_OF_SOUND = 343.0
_IMAGE_ORDER = 4
_EARLY = 0.128  # seconds rendered from image sources
_LEAD = 0.004  # seconds before the direct sound, for the interpolation's ringing and the array's size
_DIFFUSE_BLOCK = 1 << 14  # samples; white noise has no memory, so independent blocks join without a seam
_WALL_GAP = 0.3  # metres


@dataclass(frozen=True)
class Room:
    """Impulse responses from some sources to an array. Source 0 is the target."""

    responses: np.ndarray  # (sources, microphones, taps)
    delays: np.ndarray  # (sources, microphones) direct-path arrival in seconds, less its mean
    rt60: float


def random_array(rng: np.random.Generator, num_mics: int) -> np.ndarray:
    """A line, a ring or a scatter, 2 to 30 cm across, as (microphones, 3) metres around the origin."""
    size = rng.uniform(0.02, 0.30) if rng.random() < 0.5 else rng.uniform(0.06, 0.22)
    shape = rng.choice(["line", "ring", "scatter"], p=[0.5, 0.3, 0.2]) if num_mics > 2 else "line"
    mics = np.zeros((num_mics, 3))
    if shape == "line":
        mics[:, 0] = np.linspace(-0.5, 0.5, num_mics)
    elif shape == "ring":
        angles = 2 * np.pi * np.arange(num_mics) / num_mics
        mics[:, 0], mics[:, 1] = np.cos(angles), np.sin(angles)
    else:
        mics = rng.uniform(-1, 1, (num_mics, 3)) * [1, 1, 0.3]
    return (mics - mics.mean(0)) * size / _distances(mics).max()


def diffuse_noise(rng: np.random.Generator, mics: np.ndarray, num_samples: int, sampling_rate: int) -> np.ndarray:
    """White noise of unit variance that arrives from all directions at once, as (microphones, samples)."""
    blocks = _diffuse(rng, mics, -(-num_samples // _DIFFUSE_BLOCK), _DIFFUSE_BLOCK, sampling_rate)
    return blocks.swapaxes(0, 1).reshape(len(mics), -1)[:, :num_samples]


def random_room(
    rng: np.random.Generator,
    mics: np.ndarray,
    num_sources: int,
    rt60: float | None = None,
    sampling_rate: int = 16000,
    front: bool = False,
) -> Room:
    """Place an array and sources in a shoebox. ``front`` puts the target broadside to the array's x axis.

    One array in three sits on a body, such as a head or a device, that shadows its far side.
    """
    rt60 = float(np.exp(rng.uniform(np.log(0.15), np.log(0.9)))) if rt60 is None else rt60
    size = rng.uniform([3.0, 3.0, 2.4], [9.0, 7.0, 3.8]) + np.ptp(mics, axis=0)
    centre = rng.uniform([1.0, 1.0, 0.7], [size[0] - 1, size[1] - 1, 1.7])
    heading = rng.uniform(0, 2 * np.pi)
    cos, sin = np.cos(heading), np.sin(heading)
    offsets = (mics - mics.mean(0)) @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    shadow = rng.uniform(0.4, 1.0) if rng.random() < 1 / 3 else 0.0

    azimuths = heading + rng.uniform(0, 2 * np.pi, num_sources)
    elevations = rng.uniform(-0.2, 0.5, num_sources)
    if front:
        azimuths[0] = heading + np.pi / 2
    bearings = np.stack([np.cos(azimuths), np.sin(azimuths), np.tan(elevations)], axis=1)
    bearings /= np.linalg.norm(bearings, axis=1, keepdims=True)
    reach = (np.where(bearings > 0, size - _WALL_GAP - centre, centre - _WALL_GAP) / (np.abs(bearings) + 1e-9)).min(1)
    ranges = np.minimum(rng.uniform(0.5, 3.5, num_sources), reach)
    return shoebox(rng, size, centre, offsets, ranges[:, None] * bearings, rt60, shadow, sampling_rate)


def shoebox(
    rng: np.random.Generator,
    size: np.ndarray,
    centre: np.ndarray,
    mics: np.ndarray,
    sources: np.ndarray,
    rt60: float,
    shadow: float = 0.0,
    sampling_rate: int = 16000,
) -> Room:
    """A room of ``size`` metres, with (microphones, 3) and (sources, 3) given from the array's ``centre``.

    ``shadow`` runs from 0, for microphones in free air, to 1, for microphones on a head.
    """
    try:
        import pyroomacoustics
    except ImportError as error:
        raise InputError("Simulated rooms need pyroomacoustics: install lhotse-enh with the [rooms] extra.") from error

    volume, surface = size.prod(), 2 * (size * np.roll(size, 1)).sum()
    absorption = 1 - np.exp(-0.161 * volume / (surface * rt60))  # Eyring
    num_sources, ranges = len(sources), np.linalg.norm(sources, axis=1)
    box = pyroomacoustics.ShoeBox(size, materials=pyroomacoustics.Material(absorption), max_order=_IMAGE_ORDER)
    box.add_microphone(centre)
    for position in centre + sources:
        box.add_source(position)
    box.image_source_model()

    taps = round(max(min(rt60, 2.0), _EARLY) * sampling_rate)
    start = 3 * (4 * volume / surface) / SPEED_OF_SOUND  # three mean free paths
    level = np.sqrt(4 * np.pi * SPEED_OF_SOUND / (volume * sampling_rate))  # per tap, with the direct sound at 1 / r
    tails = level * _tails(rng, mics * (1 + 0.5 * shadow), num_sources, taps, rt60, start, sampling_rate)
    delays = np.empty((num_sources, len(mics)))
    for index, source in enumerate(box.sources):
        facing = rng.uniform(0.4, 1.0)  # talkers and loudspeakers send less to the walls than to the front
        damping = source.damping[0] * np.where(
            source.orders == 0, 1, facing * rng.uniform(0.5, 1.2, source.orders.shape)
        )
        early, delays[index] = _render(source.images.T - centre, damping, mics, shadow, sampling_rate)
        tails[index] *= facing * ranges[index] * 10 ** (-3 * ranges[index] / SPEED_OF_SOUND / rt60)
        tails[index, :, : early.shape[1]] += early
    return Room(tails.astype(np.float32), delays, rt60)


def _distances(mics: np.ndarray) -> np.ndarray:
    return np.linalg.norm(mics[:, None] - mics, axis=-1)


def _diffuse(rng: np.random.Generator, mics: np.ndarray, count: int, length: int, rate: int) -> np.ndarray:
    """``count`` independent diffuse fields, (count, microphones, length), with coherence sinc(2 f d / c)."""
    grid = np.linspace(0, rate / 2, 257)
    values, vectors = np.linalg.eigh(np.sinc(2 * grid[:, None, None] * _distances(mics) / SPEED_OF_SOUND))
    roots = (vectors * np.sqrt(values.clip(0))[:, None]) @ vectors.transpose(0, 2, 1)
    spectra = scipy.fft.rfft(rng.standard_normal((count, len(mics), length), dtype=np.float32))
    edges = np.searchsorted(np.fft.rfftfreq(length, 1 / rate), (grid[1:] + grid[:-1]) / 2)
    parts = [root @ part for root, part in zip(roots.astype(np.float32), np.split(spectra, edges, -1), strict=True)]
    return scipy.fft.irfft(np.concatenate(parts, axis=-1), length)


def _tails(
    rng: np.random.Generator, mics: np.ndarray, count: int, taps: int, rt60: float, start: float, rate: int
) -> np.ndarray:
    """Late reverberation that swells until ``start`` and dies sooner at high frequencies."""
    noise = _diffuse(rng, mics, count, taps, rate)
    low = scipy.fft.irfft(scipy.fft.rfft(noise) / (1 + (np.fft.rfftfreq(taps, 1 / rate) / 2500) ** 2), taps)
    time = (np.arange(taps) / rate - _LEAD).clip(0)
    decay = 10 ** (-3 * time / rt60)
    return np.minimum(time / start, 1) * (low * decay + (noise - low) * decay ** rng.uniform(1, 1.8))


def _render(
    images: np.ndarray, damping: np.ndarray, mics: np.ndarray, shadow: float, rate: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sum image sources, both given from the array's centre, into responses. Also returns the direct delays."""
    length = round(_EARLY * rate)
    reach = np.linalg.norm(images, axis=1)
    heard = (reach - reach.min()) / SPEED_OF_SOUND < _EARLY - 2 * _LEAD
    images, damping, reach = images[heard], damping[heard], reach[heard]
    paths = np.linalg.norm(images - mics[:, None], axis=-1)
    radii = np.linalg.norm(mics, axis=1, keepdims=True) + 1e-6
    cosines = (mics / radii) @ (images / reach[:, None]).T
    around = np.arccos(cosines.clip(-1, 0)) - np.pi / 2 + cosines.clip(-1, 0)  # the detour round a sphere, in radii
    arrivals = (paths + shadow * radii * around - reach.min()) / SPEED_OF_SOUND
    omega = 2 * np.pi * np.fft.rfftfreq(length, 1 / rate)
    phases = (arrivals + _LEAD).astype(np.float32)[..., None] * omega.astype(np.float32)
    gains = damping * reach.min() / paths
    shelves = shadow * np.where(cosines > 0, 0.7, 0.95) * cosines
    weights = np.stack([gains, gains * shelves], axis=1).astype(np.float32)
    plain, shaded = (weights @ np.cos(phases) - 1j * (weights @ np.sin(phases))).transpose(1, 0, 2)
    corner = 1j * omega * radii / (2 * SPEED_OF_SOUND)
    spectra = plain + shaded * corner / (1 + corner)
    direct = arrivals[:, reach.argmin()] - (shelves[:, reach.argmin()] * radii[:, 0] / (8 * SPEED_OF_SOUND))
    return scipy.fft.irfft(spectra, length), direct - direct.mean()
