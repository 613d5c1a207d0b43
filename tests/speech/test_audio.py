from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.speech.clips import tone
from trainbook.speech.audio import RATE, UnreadableAudio, read_audio, store_audio

pytestmark = pytest.mark.offline
FORMATS = [("a.wav", "PCM_16"), ("a.flac", None), ("a.ogg", "VORBIS"), ("a.ogg", "OPUS"), ("a.mp3", None)]


@pytest.mark.parametrize(
    ("name", "kind", "rate", "channels"),
    [
        *((name, kind, 48_000, 2) for name, kind in FORMATS),
        ("a.wav", "ULAW", 8000, 1),
        ("a.wav", "ALAW", 8000, 1),
        ("a.wav", "FLOAT", 44_100, 6),
        ("A.MP3", None, 22_050, 1),
    ],
)
def test_any_format_rate_and_channels_give_the_same_sound(name, kind, rate, channels):
    seconds = 13  # more than one block
    soundfile.write(name, np.tile(tone(440, seconds, rate)[:, None], channels), rate, kind)
    audio = read_audio(name)
    assert (audio.dtype, len(audio)) == (np.float32, seconds * RATE)
    assert np.abs(audio - tone(440, seconds))[2000:-2000].max() < 0.04


def test_a_voice_on_either_channel_alone_is_heard():
    soundfile.write("a.wav", np.stack([np.zeros(8000), tone(440)], axis=1), RATE)
    assert np.allclose(read_audio("a.wav"), tone(440) / 2, atol=1e-3)


def test_a_file_is_read_by_its_content_and_not_its_name():
    soundfile.write("a.flac", tone(440), RATE)
    assert np.allclose(read_audio(Path("a.flac").rename("a.raw")), tone(440), atol=1e-3)


@pytest.mark.parametrize(("name", "kind"), FORMATS)
def test_half_a_file_is_refused_and_never_read_as_a_shorter_clip(name, kind):
    soundfile.write(name, np.random.default_rng(0).normal(0, 0.1, 8 * RATE), RATE, kind)
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: len(content) * 2 // 3])
    with pytest.raises(UnreadableAudio, match=r"cut short|broken"):
        read_audio(name)


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg"])
def test_two_files_joined_end_to_end_are_not_read_as_the_first_alone(name):
    soundfile.write(name, np.random.default_rng(0).normal(0, 0.1, 8 * RATE), RATE)
    first = Path(name).read_bytes()
    soundfile.write(name, np.random.default_rng(1).normal(0, 0.1, 8 * RATE), RATE)
    Path(name).write_bytes(first + Path(name).read_bytes())
    with pytest.raises(UnreadableAudio, match="only partly readable"):
        read_audio(name)


def test_channels_in_opposite_phase_do_not_cancel():
    soundfile.write("a.wav", np.stack([tone(440), -tone(440)], axis=1), RATE, "FLOAT")
    assert np.allclose(read_audio("a.wav"), tone(440), atol=1e-3)


def test_a_wav_from_a_pipe_whose_header_has_no_length_is_whole():
    soundfile.write("a.wav", tone(440), RATE)
    content = Path("a.wav").read_bytes()
    Path("a.wav").write_bytes(content[:40] + b"\xff\xff\xff\xff" + content[44:])
    assert len(read_audio("a.wav")) == RATE // 2


def test_stored_recordings_come_back_whole_or_in_part():
    for pitch in (300, 500):
        soundfile.write(f"{pitch}.wav", tone(pitch), RATE, "FLOAT")
    with Path("store").open("wb") as store:
        first, second = (store_audio(Path(f"{pitch}.wav"), store) for pitch in (300, 500))
    assert np.allclose(first[: 10**9], tone(300), atol=1e-6)
    assert np.allclose(second[100:200], tone(500)[100:200], atol=1e-6)
