"""Peak memory of `trainbook predict` at two numbers of rows. The model is tiny, so that any growth stands out."""

import argparse
import csv
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.notebook_cells import run_cells
from benchmarks.peak_memory import watch
from benchmarks.untrained_models import encoder_config, save_encoder
from trainbook.progress import quiet_libraries
from trainbook.readers import read_labelled_texts


def write_texts(path: Path, texts: list[str], count: int) -> None:
    """Each is three of `texts` and a number, and so about as long as a short review."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["text"])
        for number in range(count):
            writer.writerow([" ".join(texts[number * step % len(texts)] for step in (1, 7, 11)) + f" {number}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=[20_000, 200_000])
    counts, peaks = parser.parse_args().rows, []
    quiet_libraries()
    texts = read_labelled_texts("sample:reviews", seed=0).splits["train"]["text"][:]
    with tempfile.TemporaryDirectory() as scratch:
        run, table = Path(scratch, "run"), Path(scratch, "texts.csv")
        config = encoder_config("bert", vocab_size=2000, width=32, layers=1, heads=2)
        model = save_encoder(Path(scratch, "model"), config, texts)
        run_cells("bert_yelp", {"model": model, "max_steps": 0, "output_dir": run})
        for count in counts:
            write_texts(table, texts, count)
            command = ["trainbook", "predict", str(run), str(table), "--out", str(Path(scratch, f"{count}.csv"))]
            exit_code, seconds, peak = watch([sys.executable, "-m", *command], stdout=subprocess.DEVNULL)
            if exit_code:
                sys.exit(exit_code)
            peaks.append(peak)
            size = table.stat().st_size / 1e6
            print(f"{count:>8,} rows in {size:.0f} MB: {seconds:.0f} s, {peak / 1e9:.2f} GB", flush=True)
    print(f"{counts[1] / counts[0]:.0f} times the rows: {peaks[1] / peaks[0]:.2f} times the memory")


if __name__ == "__main__":
    main()
