"""Runs in each kernel as PYTHONSTARTUP, so that an unchanged notebook computes in float64."""

import torch

torch.set_default_dtype(torch.float64)
torch.Tensor.float = torch.Tensor.double
