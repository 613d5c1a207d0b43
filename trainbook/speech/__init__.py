"""The plumbing of `whisper_speech`. Nothing that the other notebooks share imports it."""

from trainbook.speech.audio import RATE, read_audio
from trainbook.speech.loss import token_losses
from trainbook.speech.recordings import Clips, Recordings, read_recordings
from trainbook.speech.scores import align, count_errors, error_rate, error_rates, normalize, substitutions
from trainbook.speech.task import Transcriber
from trainbook.speech.whisper import (
    choose_language,
    choose_window,
    clips_that_fit,
    extractor_for,
    generation_config,
    transcribe,
    transcribe_pieces,
)

__all__ = [
    "RATE",
    "Clips",
    "Recordings",
    "Transcriber",
    "align",
    "choose_language",
    "choose_window",
    "clips_that_fit",
    "count_errors",
    "error_rate",
    "error_rates",
    "extractor_for",
    "generation_config",
    "normalize",
    "read_audio",
    "read_recordings",
    "substitutions",
    "token_losses",
    "transcribe",
    "transcribe_pieces",
]
