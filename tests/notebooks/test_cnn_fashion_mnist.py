import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import cross_entropy

from benchmarks.notebook_cells import run_cells, run_until_training
from tests.support.forks import without_trainbook
from tests.support.helpers import log_of, results_of
from trainbook.errors import TrainbookError

pytestmark = pytest.mark.offline
NAME = "cnn_fashion_mnist"
WITHOUT_TRAINBOOK = """
import json, runpy
from PIL import Image
from safetensors.torch import load_file
network = runpy.run_path("run/model/model.py")["Network"](**json.load(open("run/model/config.json"))["arguments"])
network.load_state_dict(load_file("run/model/model.safetensors"))
paths = [row["image"] for row in json.load(open("run/predictions.json"))["test"]]
print(json.dumps([network.eval().classify(Image.open(path)) for path in paths]))
"""


def test_own_images_give_a_network_that_runs_alike_without_trainbook(few_pictures):
    run_cells(NAME, {"data": few_pictures, "max_steps": 30, "warm_up": 0.2, "output_dir": "run"})
    results = results_of("run")
    assert (results["settings"]["preset"], results["metrics"]["accuracy"]) == ("laptop", 1)
    rates = [line["learning_rate"] / results["settings"]["learning_rate"] for line in log_of("run")]
    assert [rates[step] for step in (0, 3, 6, 18, 29)] == pytest.approx([0.04, 0.52, 1, 0.5, 1 / 24])
    expected = json.loads(Path("run/predictions.json").read_text())["test"]
    reloaded = json.loads(without_trainbook(WITHOUT_TRAINBOOK))
    assert [next(iter(each.items())) for each in reloaded] == [
        (row["predicted"], pytest.approx(row["confidence"], abs=1e-3)) for row in expected
    ]


@pytest.mark.parametrize(("preset", "count"), [("laptop", 8), ("sample", 0)])
def test_muon_has_every_convolutions_filters_but_the_first_in_laptop_alone(preset, count, few_pictures):
    notebook = run_until_training(NAME, {"data": few_pictures, "preset": preset})
    weights = dict(notebook["build_model"]().named_parameters())
    chosen = [weights[name].shape for name in filter(notebook["moves_by_muon"], weights)]
    assert len(chosen) == count and all(shape[1] >= 32 and shape[2:] == (3, 3) for shape in chosen)


def test_augmenting_a_batch_equals_moving_each_image_with_pillow(few_pictures, device):
    notebook = run_until_training(NAME, {"data": few_pictures, "flip": True, "colour": False})
    batch = notebook["batches"][0]
    augmented = notebook["augment"](batch["pixels"].to(device), batch["dice"].to(device)).cpu()
    for pixels, random_numbers, result in zip(batch["pixels"], batch["dice"].tolist(), augmented, strict=True):
        down, across, mirror, cover, row, column = random_numbers
        image = Image.fromarray(pixels[0].numpy())
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirror < 0.5 else image
        left, top = int(across * 3) - 1, int(down * 3) - 1
        expected = np.array(image.crop((left, top, left + 28, top + 28)))
        if cover < 0.4:
            expected[np.ix_(*(abs(np.arange(28) - 28 * middle) < 28 / 6 for middle in (row, column)))] = 0
        assert np.array_equal(result[0], expected)


def test_digits_are_never_flipped_and_an_image_does_not_depend_on_its_batch():
    notebook = run_until_training(NAME, {})
    pixels = notebook["batches"][0]["pixels"]
    mirror_only = torch.tensor([0.5, 0.5, 0.0, 0.9, 0.5, 0.5]).expand(len(pixels), -1)
    assert torch.equal(notebook["augment"](pixels, mirror_only), pixels)
    network = notebook["build_model"]().train()
    torch.testing.assert_close(network(pixels[:1]), network(pixels)[:1])
    assert "within_one" not in run_cells(NAME, {"max_steps": 0})["scores"]["network"]


def test_what_the_lesson_works_out_by_hand_equals_pytorch_and_its_plain_loop_learns():
    notebook = run_until_training(NAME, {})
    assert notebook["by_hand"] == notebook["feature_map"][notebook["row"], notebook["column"]] != 0
    label = notebook["one_label"]
    torch.testing.assert_close(notebook["loss_by_hand"], cross_entropy(notebook["one_logits"], label))
    assert notebook["slope"].item() == pytest.approx(notebook["bias_gradients"][label].item(), abs=0.002)
    torch.testing.assert_close(notebook["grown"], notebook["usual"])  # the standardized layer's
    held_out = notebook["validation_inputs"], notebook["validation_labels"]
    assert notebook["accuracy_of"](notebook["plain"], *held_out) > 0.9


def test_the_map_shows_the_place_that_a_network_reads(few_pictures):
    notebook = run_cells(NAME, {"data": few_pictures, "max_steps": 0})
    heat = notebook["importance"](lambda pixels: pixels[:, :, 2, 25].float(), torch.full((3, 28, 28), 9))
    assert heat[1, 12] == 9 and not heat[4:].any() and not heat[:, :10].any()


def test_a_scheduler_that_would_be_ignored_is_refused(few_pictures):
    with pytest.raises(TrainbookError, match=r"cannot set warmup_steps\. Edit rate_at"):
        run_cells(NAME, {"data": few_pictures, "training_args": {"warmup_steps": 5}})
