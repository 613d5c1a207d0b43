"""A forward and backward pass of BERT-base on a packed batch, under each form of attention."""

import statistics

import numpy as np
import torch
from transformers import BertConfig, BertForSequenceClassification

from benchmarks.speed.timing import now
from trainbook.packing import accept_packed, pack
from trainbook.packing.attention import Form
from trainbook.workers.hardware import device_name, fastest_precision, send

ROUNDS, STEPS = 5, 10


def random_batches(size: int) -> list[list[list[int]]]:
    """Lengths with a long tail, as reviews have: a median of 128 tokens, cut at 512."""
    lengths = np.random.default_rng(0).lognormal(np.log(128), 0.8, (STEPS, size)).clip(4, 512).astype(int)
    return [[[1000] * length for length in batch] for batch in lengths]


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This compares the two forms for GPUs, and PyTorch sees no CUDA device.")
    device = torch.device("cuda")
    half = torch.bfloat16 if fastest_precision(device) == "bf16" else torch.float16
    forms: list[Form] = ["batched", "variable_length"]
    models = {form: torch.nn.Module.to(BertForSequenceClassification(BertConfig()), device) for form in forms}
    for form, model in models.items():
        accept_packed(model, form)

    def milliseconds(form: Form, batches: list[list[list[int]]]) -> float:
        started = now()
        for inputs in map(pack, batches):
            with torch.autocast("cuda", half):
                logits = models[form](send(inputs["input_ids"], device), lengths=inputs["lengths"]).logits
            logits.sum().backward()
            models[form].zero_grad()
        return 1000 * (now() - started) / len(batches)

    print(f"{device_name(device)}, {half}; milliseconds a pass, and peak memory:")
    for size in (32, 256):
        batches, peaks = random_batches(size), {}
        for form in forms:  # this also warms up
            torch.cuda.reset_peak_memory_stats()
            milliseconds(form, batches)
            peaks[form] = torch.cuda.max_memory_allocated() / 1e9
        rounds = [{form: milliseconds(form, batches) for form in forms} for _ in range(ROUNDS)]
        for form in forms:
            median = statistics.median(each[form] for each in rounds)
            print(f"batches of {size}, {form}: {median:.1f} ms, {peaks[form]:.1f} GB")


if __name__ == "__main__":
    main()
