"""Where a recording has speech, in pieces that fit a model's window."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from trainbook.speech.audio import RATE, Audio

# Time is counted in frames of 20 ms.
_FRAME = RATE // 50
_FRAMES_AT_ONCE = 3000
_SYLLABLE, _BREATH, _STEADY = 5, 15, 75
_MARGIN = 15  # kept on each side of speech, for its faint first and last sounds
_LONG_PAUSE = 21  # besides the margins. A shorter one may hide a faint word, so it is kept
_LEAST_RISE = 5  # in decibels
_BANDS = ((200, 3500), (3500, 7500))  # in hertz


def speech_spans(audio: Audio, window: int) -> list[tuple[int, int]]:
    """The first and last sample of each piece. No piece is longer than `window` seconds, and none overlap.

    Speech rises and falls with its syllables. What is steady, be it silence, hiss or hum, is in no piece.
    A recording that fits the window stays whole.
    """
    by_band = _loudness(audio)  # (frames, 2)
    rise = ndimage.white_tophat(ndimage.uniform_filter1d(by_band, _SYLLABLE, axis=0), (_STEADY, 1))
    is_speech = rise.max(axis=1) > _LEAST_RISE
    if not (is_speech := ndimage.binary_opening(is_speech, np.ones(_SYLLABLE + 2))).any():  # a click is shorter
        return []
    if len(audio) <= window * RATE:
        return [(0, len(audio))]
    is_near_speech = ndimage.maximum_filter1d(is_speech, 2 * _MARGIN + 1)
    stretches, _ = ndimage.label(ndimage.grey_closing(is_near_speech, _LONG_PAUSE))
    loudness = np.sum([ndimage.uniform_filter1d(by_band.max(axis=1), span) for span in (_SYLLABLE, _BREATH)], 0)
    pieces = [
        piece
        for (stretch,) in ndimage.find_objects(stretches)
        for piece in _cut(stretch.start, stretch.stop, window * RATE // _FRAME, loudness)
    ]
    return [(start * _FRAME, min(end * _FRAME, len(audio))) for start, end in pieces]


def _cut(start: int, end: int, longest: int, loudness: NDArray[np.float64]) -> Iterator[tuple[int, int]]:
    """At the quietest moments, which are the likeliest to lie between two words."""
    while end - start > longest:
        earliest, latest = start + longest // 4, min(start + longest, end - longest // 4)
        cut = earliest + int(loudness[earliest:latest].argmin())
        yield start, cut
        start = cut
    yield start, end


def _loudness(audio: Audio) -> NDArray[np.float64]:
    """Each frame's decibels, at the pitches of vowels and of hisses. The lowest count less, for rumble."""
    pitches = fft.rfftfreq(_FRAME, 1 / RATE)
    weights = np.stack([((pitches >= low) & (pitches < high)) * pitches / 1000 for low, high in _BANDS], axis=1)
    parts = [np.zeros((0, len(_BANDS)))]
    for start in range(0, len(audio), _FRAMES_AT_ONCE * _FRAME):
        samples = audio[start : start + _FRAMES_AT_ONCE * _FRAME]
        frames = np.pad(samples, (0, -len(samples) % _FRAME)).reshape(-1, _FRAME)
        parts.append(np.abs(fft.rfft(frames * np.hanning(_FRAME))) ** 2 @ weights)
    return 10 * np.log10(np.concatenate(parts) + 1e-6)  # about the hiss of a 16-bit file
