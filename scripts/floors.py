"""The scores at which a notebook has stopped learning. Each is well short of what docs/results.md reports."""

import math
from collections.abc import Mapping
from typing import Any

# These train nothing themselves: their results are those of the notebook that they send off.
WALK_THROUGHS = {"bert_yelp_on_kubeflow"}
Bounds = dict[str, dict[str, dict[str, float]]]
FLOORS: Bounds = {
    "bert_yelp": {"sample": {"accuracy": 0.7}, "laptop": {"accuracy": 0.55}},
    "bert_squad": {"sample": {"f1": 58}, "laptop": {"f1": 55}},
    "cnn_fashion_mnist": {"sample": {"accuracy": 0.95}, "laptop": {"accuracy": 0.93}},
    "fine_tune_photos": {"sample": {"accuracy": 0.8}, "laptop": {"accuracy": 0.85}},
    "t0_multitask": {"sample": {"held_out_accuracy": 0.45}, "laptop": {"held_out_accuracy": 0.52}},
}
# For a score that should be low: the largest share of the baseline's that it may be. The sample text comes
# with Python and differs between its versions, so a fixed number would not do.
CEILINGS: Bounds = {
    "bert_pretraining": {"sample": {"mlm_loss": 0.98}, "laptop": {"mlm_loss": 0.8}},
    "word_lm": {"sample": {"validation_perplexity": 0.98}, "laptop": {"validation_perplexity": 0.55}},
}
# These start from a model that passes its floor untrained, so the last validation loss must show the training.
LOSS_CEILINGS = {"bert_squad": 2.5, "t0_multitask": 3.0}
# This one starts from its baseline, so its validation loss must leave the baseline's, and end under this multiple
# of it. The sample's probe is already all but perfect, and there training makes that loss a little worse.
LOSS_MULTIPLES = {"fine_tune_photos": {"sample": 1.25, "laptop": 0.95}}
LEAST_CHANGE = 0.03


def shortfalls(results: Mapping[str, Any]) -> list[str]:
    """What is wrong with a run's scores. A notebook without floors is wrong too."""
    name, preset = results["notebook"], results["settings"]["preset"]
    floors, ceilings = (bounds.get(name, {}).get(preset, {}) for bounds in (FLOORS, CEILINGS))
    if not floors and not ceilings:
        return [f"{name} has no floor for {preset} in scripts/floors.py"]
    scores = results["metrics"]
    too_low = [
        f"{name}: {metric} of {scores[metric]:.3f} is under its floor of {floor}"
        for metric, floor in floors.items()
        if not scores[metric] >= floor
    ]
    too_high = [
        f"{name}: {metric} of {scores[metric]:.3f} is over {share:.0%} of the baseline's"
        for metric, share in ceilings.items()
        if not scores[metric] <= share * results["baseline"][metric]
    ]
    return too_low + too_high + _signs_of_no_training(name, preset, results)


def _signs_of_no_training(name: str, preset: str, results: Mapping[str, Any]) -> list[str]:
    loss, most = results.get("last_validation", {}).get("loss", math.nan), LOSS_CEILINGS.get(name)
    if name in LOSS_MULTIPLES:
        before = results["baseline_validation"]["loss"]
        if math.isclose(loss, before, rel_tol=LEAST_CHANGE):
            return [f"{name}: the validation loss of {loss:.3f} is still the baseline's"]
        most = LOSS_MULTIPLES[name][preset] * before
    return (
        [] if most is None or loss <= most else [f"{name}: the validation loss of {loss:.3f} is over {most:.3f}"]
    )
