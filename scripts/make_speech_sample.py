"""Write trainbook/samples/nursery again. It needs the program espeak-ng, which reads the sentences aloud."""

import csv
import itertools
import random
import subprocess
import tempfile
from pathlib import Path

import soundfile

from trainbook.readers.sources import SAMPLES
from trainbook.speech.audio import RATE, read_audio

PLANTS = ["heucheras", "hellebores", "astilbes", "fuchsias", "salvias", "echinaceas", "hostas", "agapanthus"]
JOBS = ["Repot the", "Deadhead the", "Mulch the", "Prune the", "Label the", "Water the"]
PLACES = ["in the polytunnel", "by the cold frame", "in bay four", "on the top bench", "near the compost"]
# Each split's number of clips, and its voices. No voice is in two splits.
SPLITS = {
    "train": (64, ["en-us+m1", "en-gb+f2", "en-gb-x-rp+m3", "en-us+f4", "en-gb-scotland+m2", "en-029+f1"]),
    "validation": (8, ["en-gb+m4", "en-us+f5"]),
    "test": (16, ["en-us+m7", "en-gb-x-rp+f3"]),
}


def speak(sentence: str, voice: str, words_a_minute: int, file: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        spoken = Path(folder, "spoken.wav")
        subprocess.run(["espeak-ng", "-v", voice, "-s", str(words_a_minute), "-w", spoken, sentence], check=True)
        soundfile.write(file, read_audio(spoken), RATE, "OPUS", compression_level=0.95)


def main() -> None:
    chance = random.Random(0)
    sentences = [" ".join(parts) + "." for parts in itertools.product(JOBS, PLANTS, PLACES)]
    chance.shuffle(sentences)
    for split, (count, voices) in SPLITS.items():
        folder = SAMPLES / "nursery" / split
        folder.mkdir(parents=True, exist_ok=True)
        rows = [(f"{n + 1:02}.ogg", sentences.pop(), voices[n % len(voices)]) for n in range(count)]
        for name, sentence, voice in rows:
            speak(sentence, voice, chance.randint(140, 180), folder / name)
        with (folder / "metadata.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([("file_name", "transcription", "speaker"), *rows])


if __name__ == "__main__":
    main()
