"""Whisper's loss, without the logits that it would ignore."""

from typing import Any

from torch import Tensor, nn
from torch.nn.functional import pad
from transformers import WhisperForConditionalGeneration

from trainbook.batches import IGNORED_LABEL, Batch
from trainbook.packing.filler import needs_filler
from trainbook.packing.vocabulary_loss import losses_in_pieces

_LENGTH_STEP, _LABEL_STEP = 8, 32


def token_losses(whisper: nn.Module, batch: Batch) -> Tensor:
    """The cross-entropy of each label that counts, from `input_features`, `decoder_input_ids` and `labels`."""
    tokens, labels = batch["decoder_input_ids"], batch["labels"]
    rows, places = (labels != IGNORED_LABEL).nonzero(as_tuple=True)
    count = len(rows)
    if needs_filler(tokens.device):
        tokens = pad(tokens, (0, -tokens.shape[1] % _LENGTH_STEP))
        rows, places = (pad(each, (0, -count % _LABEL_STEP)) for each in (rows, places))
    vectors: list[Tensor] = []

    def take_input(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        vectors.append(inputs[0][rows, places])
        return inputs[0][:, :0]

    def give_losses(layer: Any, inputs: Any, no_logits: Tensor) -> Tensor:
        return losses_in_pieces(vectors.pop(), layer.weight, labels[rows, places].clamp(min=0))

    # The losses take the logits' place within `forward`, where the workers' wrapper sees the layer being used.
    layer = next(part for part in whisper.modules() if isinstance(part, WhisperForConditionalGeneration)).proj_out
    with layer.register_forward_pre_hook(take_input), layer.register_forward_hook(give_losses):
        output = whisper(input_features=batch["input_features"], decoder_input_ids=tokens, use_cache=False)
    return output.logits[:count]
