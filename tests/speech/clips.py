"""Small recordings for the tests, each different from every other."""

import csv
from pathlib import Path

import numpy as np
import soundfile


def tone(pitch, seconds=0.5, rate=16_000):
    return (0.3 * np.sin(2 * np.pi * pitch * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def write_clip(path, number, seconds=0.5):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, tone(200 + 7 * number, seconds), 16_000)


def write_table(path, rows, **dialect):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)


def write_folder(folder, numbers, speaker_of=None):
    """Clip n is n.wav, and says "Číslo n."."""
    for n in numbers:
        write_clip(f"{folder}/{n}.wav", n)
    rows = [(f"{n}.wav", f"Číslo {n}.", speaker_of(n) if speaker_of else "") for n in numbers]
    write_table(f"{folder}/metadata.csv", [("file_name", "transcription", "speaker"), *rows])
    return str(folder)
