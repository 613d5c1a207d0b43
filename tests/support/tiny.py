"""Parameters under which each notebook runs in seconds, as functions of `request.getfixturevalue`."""

# What makes each notebook tiny. A new notebook fails here until it has an entry.
TINY = {
    "bert_yelp": lambda fixture: {
        "model": fixture("tiny_bert"),
        "max_train_examples": 30,  # so that an epoch's last batch has 2 rows, fewer than 3 workers
        "head_learning_rate": 0.1,
    },
    "bert_pretraining": lambda fixture: {
        "architecture": {"hidden_size": 32, "intermediate_size": 64, "hidden_dropout_prob": 0.1},
        "vocab_size": 300,
        # The killed run resumes from step 3, which is the boundary between these.
        "phases": [{"length": 16, "share": 1}, {"length": 64, "share": 3}],
    },
    "word_lm": lambda fixture: {
        "data": fixture("short_text"),
        "embedding_size": 16,
        "hidden_size": 24,
        "layers": 2,
        "bptt": 16,  # so that the first epoch ends within the run
        "sampled_words": 20,
        "extra_dropout": True,
    },
    "bert_squad": lambda fixture: {"model": fixture("tiny_bert"), "max_train_examples": 10, "max_length": 96},
    "t0_multitask": lambda fixture: {"model": fixture("tiny_t5")("t5-v1.1"), "cap": 10},  # a short epoch
    "cnn_fashion_mnist": lambda fixture: {"data": fixture("few_pictures"), "image_size": 8, "flip": True},
    "fine_tune_photos": lambda fixture: {"data": fixture("few_pictures"), "model": fixture("tiny_dino")},
}
TINY["fine_tune_photos:ResNet"] = lambda fixture: {
    "data": fixture("few_pictures"),
    "model": fixture("tiny_resnet"),
    "trained_share": 1,
}
TINY["word_lm:Transformer"] = lambda fixture: TINY["word_lm"](fixture) | {"model": "Transformer"}
