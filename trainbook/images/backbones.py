"""What fine-tuning needs of any pretrained image classifier: its processor in two halves, and its features."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from transformers import PreTrainedModel

from trainbook.batches import Batch
from trainbook.errors import TrainbookError
from trainbook.images.labelled import ImageSplit
from trainbook.inference import map_batches


class Preprocessing:
    """`normalize(to_pixels(image))` is what the processor makes of the image.

    The first half resizes and crops, and its 8-bit result can be stored. The second is a line in each channel.
    Processors describe that line in many ways, so it is measured, on a black image and a white one.
    """

    def __init__(self, processor: Any) -> None:
        self._processor = processor
        black, white = (_middle(self._process(Image.new("RGB", (64, 64), each))) for each in ("black", "white"))
        self._black, self._step = black, (white - black) / 255

    def to_pixels(self, image: Image.Image) -> Tensor:
        return ((self._process(image) - self._black) / self._step).round().clamp(0, 255).to(torch.uint8)

    def normalize(self, pixels: Tensor) -> Tensor:
        return self._black.to(pixels.device) + pixels * self._step.to(pixels.device)

    def _process(self, image: Image.Image) -> Tensor:
        return self._processor(image, return_tensors="pt")["pixel_values"][0].float()


def head_of(model: PreTrainedModel) -> nn.Linear:
    """The last linear layer, which turns features into logits."""
    return [module for module in model.modules() if isinstance(module, nn.Linear)][-1]


def extract_features(
    model: PreTrainedModel, images: ImageSplit, preprocessing: Preprocessing, batch_size: int
) -> NDArray[np.float64]:
    """What the head reads, a row for each image. All workers must call it."""
    seen: dict[str, Tensor] = {}

    def features_of(model: PreTrainedModel, batch: Batch) -> NDArray[np.float64]:
        logits = model(pixel_values=preprocessing.normalize(batch["pixels"])).logits
        if not seen or seen["logits"].shape != logits.shape or not torch.equal(seen["logits"], logits):
            raise TrainbookError(
                f"{type(model).__name__} does not end in one linear layer, which the probe needs. "
                "Choose another model."
            )
        return seen["features"].cpu().double().numpy()

    def note(head: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> None:
        seen.update(features=inputs[0], logits=logits)

    with head_of(model).register_forward_hook(note):
        return np.concatenate(map_batches(model, images, images.collate, batch_size, features_of))


def _middle(pixels: Tensor) -> Tensor:
    """One pixel, away from any border that a processor pads."""
    return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2, None, None]
