from itertools import pairwise

import numpy as np
import pytest
from scipy import signal

from tests.speech.clips import tone
from trainbook.readers.sources import SAMPLES
from trainbook.speech.audio import RATE, read_audio
from trainbook.speech.pauses import speech_spans

pytestmark = pytest.mark.offline


@pytest.fixture(scope="module")
def spoken():
    """The sample's clips, without the silence at their ends."""
    clips = map(read_audio, sorted((SAMPLES / "nursery" / "train").glob("*.ogg")))
    return [clip[slice(*np.flatnonzero(abs(clip) > 0.01)[[0, -1]])] for clip in clips]


def joined(clips, pauses, hiss=0.0):
    """Ten minutes, and where each clip lies."""
    random, parts, places, length = np.random.default_rng(0), [], [], 0
    while length < 600 * RATE:
        clip = random.uniform(0.2, 1) * clips[random.integers(len(clips))]
        parts += [clip, np.zeros(int(random.uniform(*pauses) * RATE))]
        places.append((length, length + len(clip)))
        length += len(clip) + len(parts[-1])
    return (np.concatenate(parts) + random.normal(0, hiss, length)).astype(np.float32), places


@pytest.mark.parametrize("hiss", [0, 0.003])
@pytest.mark.parametrize("pauses", [(0.25, 0.4), (0.3, 4)])
@pytest.mark.parametrize("window", [5, 30])
def test_in_ten_minutes_each_sentence_is_whole_in_exactly_one_piece(spoken, window, pauses, hiss):
    audio, places = joined(spoken, pauses, hiss)
    spans, slack = speech_spans(audio, window), RATE // 20
    assert all(0 < end - start <= window * RATE for start, end in spans)
    assert all(one[1] <= other[0] for one, other in pairwise(spans))
    for first, last in places:
        assert sum(start <= first + slack and last - slack <= end for start, end in spans) == 1
    assert all(any(first < end and start < last for first, last in places) for start, end in spans)


def test_speech_with_no_pause_is_all_kept(spoken):
    audio = np.concatenate(spoken[:20])
    spans = speech_spans(audio, 4)
    assert sum(end - start for start, end in spans) == len(audio)
    assert max(end - start for start, end in spans) <= 4 * RATE


@pytest.mark.parametrize("seconds", [0, 0.001, 3, 60])
def test_silence_hiss_rumble_and_hum_have_no_piece(seconds):
    hiss = np.random.default_rng(0).normal(0, 0.05, round(seconds * RATE))
    rumble = signal.lfilter([0.1], [1, -0.995], hiss) if seconds else hiss
    for sound in (0 * hiss, hiss, rumble, tone(50, seconds), tone(440, seconds)):
        assert speech_spans(sound.astype(np.float32), 8) == []


@pytest.mark.parametrize("gain", [1, 0.003])
def test_a_clip_that_fits_stays_whole_however_faint_or_short(spoken, gain):
    for clip in (spoken[0], spoken[1][: RATE // 3]):
        assert speech_spans(gain * clip, 8) == [(0, len(clip))]
