"""Peak memory of a whole `fine_tune_photos` command on folders of twelve-megapixel JPEGs, at two sizes.

The backbone is one layer of `dinov2-small`'s shape, so that any growth stands out. Both sizes train the same few
steps. The larger needs about 9 GB of temporary disk.
"""

import argparse
import io
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from transformers import Dinov2Config

from benchmarks.memory_growth import compare_sizes
from benchmarks.untrained_models import save_backbone
from trainbook.images.samples import LEAF_CLASSES, draw_leaf
from trainbook.progress import quiet_libraries

SCENES = 30
STEPS = 10


def photograph(condition: str, random: np.random.Generator) -> bytes:
    """With a sensor's grain, so that the file is of a real photo's size."""
    scene = np.asarray(draw_leaf(condition, random).resize((4000, 3000)), np.int16)
    grainy = (scene + random.integers(-4, 5, (3000, 4000, 1), np.int16)).clip(0, 255).astype(np.uint8)
    content = io.BytesIO()
    Image.fromarray(grainy).save(content, "JPEG", quality=88)
    return content.getvalue()


def write_photos(scenes: list[tuple[str, bytes]], scratch: Path, count: int) -> dict[str, Any]:
    """The scenes repeat. A number after each image's end makes its file unlike any other."""
    for number in range(count):
        condition, content = scenes[number % len(scenes)]
        path = scratch / "photos" / condition / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content + str(number).encode())
    config = Dinov2Config(hidden_size=384, num_attention_heads=6, num_hidden_layers=1)
    return {"data": "photos", "model": save_backbone(scratch / "model", config, side=224), "max_steps": STEPS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, nargs=2, default=[500, 5000])
    counts, random = parser.parse_args().photos, np.random.default_rng(0)
    quiet_libraries()
    conditions = [LEAF_CLASSES[scene % len(LEAF_CLASSES)] for scene in range(SCENES)]
    scenes = [(condition, photograph(condition, random)) for condition in conditions]
    print(f"A photo's file is {np.mean([len(content) for _, content in scenes]) / 1e6:.1f} MB.")
    compare_sizes("fine_tune_photos", counts, "photos", partial(write_photos, scenes))


if __name__ == "__main__":
    main()
