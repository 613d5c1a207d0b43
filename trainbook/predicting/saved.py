"""A finished run's classifier, as anyone would load it."""

from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel

from trainbook import training_args
from trainbook.files import read_json
from trainbook.pretrained import load_config, load_model
from trainbook.progress import quiet_libraries
from trainbook.run_folder import RunFolder


def load_classifier(auto_class: Any, run_dir: Path) -> PreTrainedModel:
    """In fp32, and on a GPU unless the run kept to the CPU."""
    quiet_libraries()
    folder = RunFolder(run_dir)
    on_cpu = training_args.uses_cpu(read_json(folder.results)["settings"]["training_args"])
    model = load_model(auto_class, str(folder.model), load_config(str(folder.model)))
    return torch.nn.Module.to(model, "cuda" if torch.cuda.is_available() and not on_cpu else "cpu").eval()
