"""The chores of `bert_yelp` and `tags_and_scores`: the language, the plan, the probe and the reports."""

from trainbook.texts import plots
from trainbook.texts.counting import tfidf_features
from trainbook.texts.heads import (
    add_mean_pooling,
    centre_features,
    features_of,
    head_weights,
    load_head,
    output_layer,
)
from trainbook.texts.languages import choose_encoder
from trainbook.texts.planning import baseline_rows, depth_of, plan_batch_size, plan_epochs, say_expected_time
from trainbook.texts.probes import PENALTIES, Probe, best_of, fit_probe, out_of_fold
from trainbook.texts.reports import (
    automation,
    confused_pairs,
    scores_by_label,
    verdict,
    write_suspect_labels,
)
from trainbook.texts.scores import as_indicators, f1_by_tag, macro_f1, regression_metrics, spearman, tag_metrics
from trainbook.texts.similarity import cosine_similarities
from trainbook.texts.tasks import TextScorer, TextTagger

__all__ = [
    "PENALTIES",
    "Probe",
    "TextScorer",
    "TextTagger",
    "add_mean_pooling",
    "as_indicators",
    "automation",
    "baseline_rows",
    "best_of",
    "centre_features",
    "choose_encoder",
    "confused_pairs",
    "cosine_similarities",
    "depth_of",
    "f1_by_tag",
    "features_of",
    "fit_probe",
    "head_weights",
    "load_head",
    "macro_f1",
    "out_of_fold",
    "output_layer",
    "plan_batch_size",
    "plan_epochs",
    "plots",
    "regression_metrics",
    "say_expected_time",
    "scores_by_label",
    "spearman",
    "tag_metrics",
    "tfidf_features",
    "verdict",
    "write_suspect_labels",
]
