"""The cosine similarity of the two texts of a pair, under an encoder that is not trained any further."""

from typing import Any

import numpy as np
import torch
from datasets import Dataset
from numpy.typing import NDArray
from transformers import AutoModel

from trainbook.batches import Batch, Row
from trainbook.inference import map_batches
from trainbook.pretrained import load_config, load_model, load_tokenizer
from trainbook.readers.labelled_texts import TEXT_FIELDS
from trainbook.run import Run
from trainbook.workers.hardware import mixed_precision

_BATCH_SIZE = 16


def cosine_similarities(run: Run, pairs: Dataset) -> NDArray[np.float32]:
    """As (pairs, 1), between the means of each text's token vectors. All workers must call it."""
    model = run.settings.model
    encoder, tokenizer = load_model(AutoModel, model, load_config(model)), load_tokenizer(model)

    def collate(rows: list[Row]) -> Batch:
        texts = [row[field] for field in TEXT_FIELDS for row in rows]
        return dict(tokenizer(texts, truncation=True, padding=True, return_tensors="pt"))

    def measure(frozen: Any, batch: Batch) -> NDArray[np.float32]:
        with mixed_precision(run.device, run.precision):
            states = frozen(**batch).last_hidden_state.float()
        sums = (states * batch["attention_mask"][..., None]).sum(1)
        return torch.cosine_similarity(*sums.chunk(2))[:, None].cpu().numpy()

    return np.concatenate(
        map_batches(torch.nn.Module.to(encoder, run.device), pairs, collate, _BATCH_SIZE, measure)
    )
