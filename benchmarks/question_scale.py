"""Peak memory of a whole `bert_squad` command that only evaluates, at two numbers of test questions.

The model is tiny, so that any growth stands out and the larger size takes a minute.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from benchmarks.memory_growth import compare_sizes
from benchmarks.untrained_models import encoder_config, save_encoder
from trainbook.progress import quiet_libraries
from trainbook.squad import read_questions


def write_questions(scratch: Path, count: int) -> dict[str, Any]:
    """Each has a passage of its own, made of two of the sample's and about as long as one of SQuAD's."""
    examples = read_questions("sample:questions", seed=0).splits["train"].to_list()
    (scratch / "questions").mkdir()
    for split, size in {"train": 100, "dev": 100, "test": count}.items():
        with (scratch / "questions" / f"{split}.jsonl").open("w") as file:
            for number in range(size):
                row, other = examples[number % len(examples)], examples[number * 11 % len(examples)]
                passage = f"{row['passage']} {other['passage']} {split} {number}"
                line = {"question": row["question"], "context": passage, "answers": row["answers"]}
                print(json.dumps(line), file=file)
    config = encoder_config("bert", vocab_size=2000, width=32, layers=2, heads=2)
    model = save_encoder(scratch / "model", config, [row["passage"] for row in examples])
    return {"data": "questions", "model": model, "max_steps": 0, "max_eval_examples": "all"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, nargs=2, default=[1200, 12_000])
    quiet_libraries()
    compare_sizes("bert_squad", parser.parse_args().questions, "questions", write_questions)


if __name__ == "__main__":
    main()
