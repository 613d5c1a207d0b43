"""Where a notebook's step spends its time, and how near it comes to the machine's fastest matrix product."""

import resource
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed.timing import OwnTraining, now
from trainbook.training.trainer import terms_and_state

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# By a part of the operation's name. The first match counts.
_KINDS = {
    "input": ("DataLoader",),
    "LSTM": ("rnn",),
    "attention's products": ("bmm",),
    "other products": ("aten::mm", "addmm"),
    "optimizer and norm": ("adam", "Optimizer", "vector_norm"),
    "softmax": ("softmax",),
    "copies and casts": ("copy", "fill", "index_select", "aten::cat"),
}


def peak_bytes() -> int:
    """Of the GPU's tensors, or else of this process."""
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    if sys.platform == "linux":  # where getrusage starts from the parent's peak
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def peak_operations(device: torch.device, precision: str) -> float:
    """A second, in the fastest of 30 large square products."""
    size, times = 2048 if device.type == "cpu" else 8192, []
    square = torch.randn(size, size, device=device).to(_DTYPES[precision])
    for _ in range(30):
        started = now()
        square @ square
        times.append(now() - started)
    return 2 * size**3 / min(times)


def operations_a_step(own: OwnTraining) -> float:
    """In matrix products, forward and backward. They are counted in fp32, and so without filler."""
    model, batches = own.notebook["build_model"]().train(), own.batches(0)
    steps = range(min(own.steps, 24))
    # The counter cannot see into oneDNN's LSTM.
    with torch.backends.mkldnn.flags(False, allow_tf32=None), FlopCounterMode(display=False) as counter:
        for step in steps:
            terms, _ = terms_and_state(
                own.notebook["summed_loss"], model, batches.load(step, batches.indices(step))
            )
            torch.stack(list(terms.values())).sum().backward()
    return counter.get_total_flops() / len(steps)


def describe_step(own: OwnTraining, seconds: float) -> str:
    run = own.notebook["run"]
    on_cpu = run.device.type == "cpu"
    few = replace(own, steps=min(own.steps, 4), items=1)
    # Twice, since the profiler's records make the heap grow the first time, and page faults would swamp it.
    for _ in range(2):
        profiler = profile(activities=[ProfilerActivity.CPU if on_cpu else ProfilerActivity.CUDA], acc_events=True)
        profiled = 1e6 / few(0, profiler)
    events, peak = profiler.key_averages(), peak_operations(run.device, run.precision)
    share = operations_a_step(own) / seconds / peak
    opening = f"  A step takes {1000 * seconds:.1f} ms, at {share:.1%} of the peak of {peak / 1e9:,.0f} GFLOP/s."
    if not on_cpu:
        busy = sum(event.self_device_time_total for event in events) / 1e6 / few.steps
        return f"{opening} The GPU is busy for {busy / seconds:.0%} of it."
    spent: Counter[str] = Counter()
    for event in events:
        kinds = (kind for kind, parts in _KINDS.items() if any(part in event.key for part in parts))
        spent[next(kinds, "other operations")] += event.self_cpu_time_total
    spent["Python"] = int(profiled - spent.total())
    return f"{opening}\n  " + ", ".join(f"{kind} {time / profiled:.0%}" for kind, time in spent.most_common())
