"""What a Whisper model needs to be told, and its transcripts of recordings of any length."""

import copy
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from transformers import GenerationConfig, WhisperFeatureExtractor
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from trainbook import workers
from trainbook.batches import Batch
from trainbook.errors import TrainbookError, unknown_name
from trainbook.inference import map_batches
from trainbook.pretrained import load_generation_config
from trainbook.progress import say
from trainbook.speech.audio import RATE, Audio
from trainbook.speech.pauses import speech_spans
from trainbook.speech.recordings import Clips

STOCK_WINDOW = 30
POSITIONS_A_SECOND = 50
_SHORTEST_WINDOW, _SHARE_THAT_FITS = 4, 0.97
_FEWEST_VOTES, _MOST_VOTES, _SECONDS_A_VOTE = 6, 30, 15
_SECONDS_AT_ONCE = 240


def window_of(model: Any) -> int:
    return int(model.config.max_source_positions) // POSITIONS_A_SECOND


def extractor_for(stock: WhisperFeatureExtractor, window: int) -> WhisperFeatureExtractor:
    """The same, but padding each clip to `window` seconds."""
    return WhisperFeatureExtractor(stock.feature_size, RATE, stock.hop_length, window, stock.n_fft)


def choose_window(train: Clips, validation: Clips) -> int:
    """The fewest whole seconds that hold nearly all the training clips that Whisper can hear whole."""
    seconds = train.seconds[train.seconds <= STOCK_WINDOW]
    usual = np.quantile(seconds, _SHARE_THAT_FITS, method="higher") if len(seconds) else STOCK_WINDOW
    return min(math.ceil(max(usual, validation.seconds.min(), _SHORTEST_WINDOW)), STOCK_WINDOW)


def clips_that_fit(clips: Clips, split: str, window: int, tokenizer: Any, most_tokens: int) -> Clips:
    """Cutting a clip would leave words in its transcript that the model cannot hear, and teach it to invent."""
    tokens = _token_counts(clips, tokenizer)
    fits = (clips.seconds <= window) & (tokens <= most_tokens)
    if not fits.any():
        longer = "Set window higher, or cut" if clips.seconds.min() <= STOCK_WINDOW else "Cut"
        raise TrainbookError(
            f"No {split} clip fits in {window} seconds and {most_tokens} tokens: the shortest has "
            f"{clips.seconds.min():.1f} seconds. {longer} the recordings into sentences, each with its transcript."
        )
    if not fits.all():
        say(
            f"{split.capitalize()} clips left out for having over {window} seconds or {most_tokens} tokens: "
            f"{(~fits).sum():,} of {len(clips):,}, such as {clips.table['file'][~fits].iloc[0]}."
        )
    return clips.select(fits)


def choose_language(given: str | None, model: Any, extractor: WhisperFeatureExtractor, clips: Clips) -> str:
    """The code of the `given` language, or else an earlier run's, or else the one that the clips vote for."""
    tokens = getattr(model.generation_config, "lang_to_id", {})
    codes = {token.strip("<|>"): number for token, number in tokens.items()}
    if given := given or getattr(model.generation_config, "language", None):
        name = given.strip("<|> ").lower()
        code = TO_LANGUAGE_CODE.get(name, name.replace("_", "-").partition("-")[0])
        if not codes and code != "en":
            raise TrainbookError(f"This model knows English alone. For {given}, try model openai/whisper-base.")
        if codes and code not in codes:
            problem = unknown_name("language", given, [*codes, *(LANGUAGES.get(code, code) for code in codes)])
            raise TrainbookError(f"{problem} For one that Whisper does not know, give a related one.")
        return code
    return workers.on_main(_language_by_vote, model, extractor, clips, codes) if codes else "en"


@torch.no_grad()
def _language_by_vote(model: Any, extractor: WhisperFeatureExtractor, clips: Clips, codes: dict[str, int]) -> str:
    """A few words could be in any of several languages, so each vote is on a run of neighbouring clips."""
    seconds = np.minimum(clips.seconds, _SECONDS_A_VOTE)
    runs = list(pd.Series(seconds).groupby((seconds.cumsum() - seconds) // _SECONDS_A_VOTE).indices.values())
    names, votes = {number: code for code, number in codes.items()}, Counter[str]()
    for run in np.random.default_rng(0).permutation(len(runs))[:_MOST_VOTES]:
        audio = np.concatenate([clips.stored(index)[: extractor.n_samples] for index in runs[run]])
        features = extractor(audio, sampling_rate=RATE, return_tensors="pt").input_features
        votes[names[int(model.detect_language(features.to(model.device)))]] += 1
        if max(votes.values()) >= _FEWEST_VOTES and max(votes.values()) >= 0.8 * votes.total():
            break
    (leader, most), (_, next_most) = [*votes.most_common(2), ("", 0)][:2]
    tally = ", ".join(
        f"{count} for {LANGUAGES.get(code, code).title()} ({code})" for code, count in votes.most_common(4)
    )
    if most < 2 * next_most or most < 0.4 * votes.total():
        raise TrainbookError(f"No language clearly leads among the votes of the clips: {tally}. Set language.")
    say(f"Votes on the language: {tally}. If that is wrong, set language.")
    return leader


def generation_config(model: str, language: str, tokenizer: Any, clips: Clips, seconds: float) -> GenerationConfig:
    """The model's own, set to transcribe `language` greedily with no arguments. `clips` are the training clips."""
    config: Any = copy.deepcopy(load_generation_config(model))
    if getattr(config, "lang_to_id", None):
        config.language, config.task = language, "transcribe"
    config.forced_decoder_ids, config.num_beams, config.return_timestamps = None, 1, False
    # Whisper is forbidden some symbols, such as brackets. It must be free to write those that it was taught.
    taught = {token for text in clips.texts for token in tokenizer.encode(f" {text}", add_special_tokens=False)}
    config.suppress_tokens = [token for token in config.suppress_tokens or [] if token not in taught]
    config.begin_suppress_tokens = [token for token in config.begin_suppress_tokens or [] if token not in taught]
    # Room for fast speech, and little time for a model that repeats itself.
    pace = np.quantile(_token_counts(clips, tokenizer) / np.maximum(clips.seconds, 1), 0.98)
    config.max_length = math.ceil(1.25 * max(pace, 6) * min(seconds, STOCK_WINDOW)) + 8
    return config


def transcribe_pieces(model: Any, processor: Any, recordings: Sequence[Audio]) -> pd.DataFrame:
    """A row for each piece that has words: its `recording`, its `start` and `end` in seconds, and its `text`."""
    window = window_of(model)
    extractor = extractor_for(processor.feature_extractor, window)
    spans = [(number, *span) for number, audio in enumerate(recordings) for span in speech_spans(audio, window)]
    spans.sort(key=lambda span: span[1] - span[2])  # a batch lasts as long as its longest text

    def collate(few: list[tuple[int, int, int]]) -> Batch:
        pieces = [recordings[number][start:end] for number, start, end in few]
        return dict(extractor(pieces, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True))

    def write(model: Any, batch: Batch) -> list[str]:
        return processor.tokenizer.batch_decode(model.generate(**batch), skip_special_tokens=True)

    size = min(_SECONDS_AT_ONCE // window, 32) * workers.count()
    batches = map_batches(model, spans, collate, size, write) if spans else []
    texts = [" ".join(text.split()) for batch in batches for text in batch]
    rows = [
        (n, start / RATE, end / RATE, text) for (n, start, end), text in zip(spans, texts, strict=True) if text
    ]
    return pd.DataFrame(sorted(rows), columns=["recording", "start", "end", "text"])


def transcribe(model: Any, processor: Any, clips: Clips) -> list[str]:
    """Each clip's text. One that is longer than the window is cut at its pauses, and its pieces are joined."""
    pieces = transcribe_pieces(model, processor, [clips.stored(index) for index in range(len(clips))])
    texts = pieces.groupby("recording")["text"].agg(" ".join)
    return [texts.get(index, "") for index in range(len(clips))]


def _token_counts(clips: Clips, tokenizer: Any) -> Any:
    return np.array([len(tokenizer.encode(f" {text}", add_special_tokens=False)) for text in clips.texts])
