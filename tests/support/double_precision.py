"""Runs before an unchanged notebook, so that it computes in float64."""

import torch

torch.set_default_dtype(torch.float64)
torch.Tensor.float = torch.Tensor.double
