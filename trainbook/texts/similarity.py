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

_BATCH_SIZE = 16


def cosine_similarities(model: str, pairs: Dataset, device: torch.device) -> NDArray[np.float32]:
    """As (pairs, 1), between the means of each text's token vectors. All workers must call it."""
    encoder, tokenizer = load_model(AutoModel, model, load_config(model)), load_tokenizer(model)

    def collate(rows: list[Row]) -> Batch:
        texts = [row[field] for field in TEXT_FIELDS for row in rows]
        return dict(tokenizer(texts, truncation=True, padding=True, return_tensors="pt"))

    def measure(frozen: Any, batch: Batch) -> NDArray[np.float32]:
        sums = (frozen(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)
        return torch.cosine_similarity(*sums.chunk(2))[:, None].cpu().numpy()

    return np.concatenate(map_batches(torch.nn.Module.to(encoder, device), pairs, collate, _BATCH_SIZE, measure))
