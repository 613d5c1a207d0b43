"""The scores at which a notebook has stopped learning. Each is well short of what docs/results.md reports."""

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
    # This sample is too small to beat its baseline, so its floor only guards against a fall to chance.
    "t0_multitask": {"sample": {"held_out_accuracy": 0.45}, "laptop": {"held_out_accuracy": 0.52}},
}
# For a score that should be low: the largest share of the baseline's that it may be. The sample text comes
# with Python and differs between its versions, so a fixed number would not do.
CEILINGS: Bounds = {
    "bert_pretraining": {"sample": {"mlm_loss": 0.98}, "laptop": {"mlm_loss": 0.8}},
    "word_lm": {"sample": {"validation_perplexity": 0.98}, "laptop": {"validation_perplexity": 0.55}},
}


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
    return too_low + [
        f"{name}: {metric} of {scores[metric]:.3f} is over {share:.0%} of the baseline's"
        for metric, share in ceilings.items()
        if not scores[metric] <= share * results["baseline"][metric]
    ]
