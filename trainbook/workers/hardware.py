"""What this machine computes on, and how to compute fastest there."""

import ctypes
import math
import os
import platform
from collections.abc import Mapping
from typing import Any

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
KERNEL_CACHES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")


def fastest_precision(device: torch.device) -> str:
    """Mixed precision where it is native. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    if device.type == "cpu":
        features = torch.cpu.get_capabilities()
        if features.get("avx512_bf16") or features.get("amx_bf16"):
            return "bf16"
    return "fp32"


def safe_precision(model: torch.nn.Module, precision: str) -> str:
    """fp32 in place of fp16 for a model that overflows it. transformers marks those, such as every T5."""
    overflows = any(getattr(part, "_keep_in_fp32_modules", None) for part in model.modules())
    return "fp32" if precision == "fp16" and overflows else precision


def mixed_precision(device: torch.device, precision: str) -> torch.autocast:
    half = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision)
    return torch.autocast(device.type, half, enabled=half is not None)


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "cpu":
        return str(torch.cpu.get_capabilities().get("cpu_name") or "CPU")
    return device.type


def device_memory(device: torch.device) -> float:
    """In bytes. A CPU has no limit of its own, since what it would hold is in the host's memory already."""
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else math.inf


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy from the host without waiting. A plain `to` first waits for all the work queued on a GPU."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def to_device(batch: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    """A batch's tensors move, and what else it holds, such as its lengths, stays on the host."""
    return {name: value.to(device) if torch.is_tensor(value) else value for name, value in batch.items()}


def limit_kernel_caches() -> None:
    """On a CPU, PyTorch keeps its last 1,024 bf16 kernels, one for each shape, at a megabyte or more each.

    Keeping fewer suits a wide model, for which building one again is a small part of a step. It slows a narrow
    one. The limit is read at the first product.
    """
    for name in KERNEL_CACHES:
        os.environ.setdefault(name, "256")


def reuse_freed_memory(at_most: int | None = 2**30) -> None:
    """Make the process keep what it frees, `at_most` bytes at the heap's end, for a training on the CPU.

    glibc hands each large tensor back to the system, and the next step then faults in every page of it again.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1 if at_most is None else at_most)


def return_freed_memory() -> None:
    """Hand back what `reuse_freed_memory` has kept. A mapped file cannot use it, and would come on top of it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
