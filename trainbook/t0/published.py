"""T0's own training mixture, as sizes alone."""

import pandas as pd

# Rows are from the table of data sets that T0 was released with, and templates are counted in its prompt set, P3.
# Every figure was checked against those.
# That table has commonsense_qa's questions under the name cos_e.
# fmt: off
_ROWS_AND_TEMPLATES = {
    "commonsense_qa": (9_741, 11), "dream": (6_116, 5), "quail": (10_246, 13), "quartz": (2_696, 8),
    "social_i_qa": (33_410, 6), "wiqa": (29_808, 8), "cosmos_qa": (25_262, 13), "qasc": (8_134, 8),
    "quarel": (1_941, 5), "sciq": (11_679, 5), "wiki_hop": (43_738, 9),
    "adversarial_qa/dbert": (10_000, 5), "adversarial_qa/dbidaf": (10_000, 5),
    "adversarial_qa/droberta": (10_000, 5), "quoref": (19_399, 11), "duorc/ParaphraseRC": (69_524, 9),
    "duorc/SelfRC": (60_721, 9), "ropes": (10_924, 12),
    "wiki_qa": (20_360, 11), "kilt_tasks/hotpotqa": (88_869, 5),
    "common_gen": (67_389, 9), "wiki_bio": (582_659, 5),
    "app_reviews": (288_065, 4), "amazon_polarity": (3_600_000, 9), "imdb": (25_000, 11),
    "rotten_tomatoes": (8_530, 10), "yelp_review_full": (650_000, 7),
    "gigaword": (3_803_957, 9), "cnn_dailymail": (287_113, 9), "multi_news": (44_972, 6), "samsum": (14_732, 7),
    "xsum": (204_045, 10),
    "ag_news": (120_000, 7), "dbpedia_14": (560_000, 4), "trec": (5_452, 18),
    "paws/labeled_final": (49_401, 12), "glue/mrpc": (3_668, 7), "glue/qqp": (363_846, 6),
}
# fmt: on


def published_tasks() -> pd.DataFrame:
    """A line for each task, as in `Mixture.sizes`. Like T0's weights, it ignores rows that templates skip."""
    tasks = [
        (name, str(number + 1), rows, rows)
        for name, (rows, templates) in _ROWS_AND_TEMPLATES.items()
        for number in range(templates)
    ]
    return pd.DataFrame(tasks, columns=["data_set", "template", "rows", "size"])
