"""The pooling layer against a plain mean, and the probe against scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, layer_norm
from transformers import AutoModel, AutoModelForSequenceClassification

from trainbook import texts
from trainbook.pretrained import knows_classes, load_config, load_model, load_tokenizer

pytestmark = pytest.mark.offline
RANDOM = np.random.default_rng(0)
FEATURES = (RANDOM.normal(size=(300, 8)) @ RANDOM.normal(size=(8, 8)) * 0.1 + 5).astype(np.float32)
SCALED = (FEATURES - FEATURES.mean(0)) / np.sqrt(FEATURES.var(0).mean())
SIGNAL = SCALED[:, :3] + RANDOM.normal(size=(300, 3))


def classifier_from(folder):
    return load_model(AutoModelForSequenceClassification, str(folder), load_config(str(folder), num_labels=3))


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "electra"])
def test_a_reloaded_stock_model_pools_by_the_mean_and_other_tasks_get_the_plain_encoder(family, tiny_encoder):
    folder = tiny_encoder(family, initializer_range=0.3)
    classifier, tokenizer = classifier_from(folder), load_tokenizer(str(folder))
    batch = tokenizer(["Good.", "The soup was cold and the bread was stale."], padding=True, return_tensors="pt")
    states, mask = classifier.base_model(**batch).last_hidden_state, batch["attention_mask"][..., None]
    mean = layer_norm((states * mask).sum(1) / mask.sum(1), states.shape[-1:])
    for _ in range(2):
        texts.add_mean_pooling(classifier)
    classifier.save_pretrained("saved")
    stock = AutoModelForSequenceClassification.from_pretrained("saved")
    assert stock.config.num_hidden_layers == 3
    assert torch.allclose(stock.base_model(**batch).last_hidden_state[:, 0], mean, atol=0.05)
    plain = load_model(AutoModel, "saved", load_config("saved"))
    assert torch.allclose(plain(**batch).last_hidden_state, states, atol=1e-6)


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "electra"])
def test_the_model_starts_as_the_probe_which_is_as_good_as_one_on_the_mean(family, tiny_encoder, sample_reviews):
    folder = tiny_encoder(family, initializer_range=0.3)
    classifier, tokenizer = classifier_from(folder), load_tokenizer(str(folder))
    rows = [row["text"] for row in sample_reviews["train"][:200]]

    def collate(some):
        return dict(tokenizer(some, padding=True, return_tensors="pt"))

    with torch.no_grad():
        batch = collate(rows)
        sums = (classifier.base_model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)
    labels = (sums - sums.mean(0)).div(sums.norm(dim=1, keepdim=True))[:, :3].argmax(1).numpy()
    texts.add_mean_pooling(classifier)
    texts.centre_features(classifier, rows, collate)
    features = texts.features_of(classifier, rows, collate)
    probe = texts.fit_probe(features, labels, 3, lambda z, y: cross_entropy(z, y, reduction="sum"), 1)
    probe.write_into(texts.output_layer(classifier))

    started = classifier_from(folder)
    texts.add_mean_pooling(started)
    texts.load_head(started, texts.head_weights(classifier))
    logits = started(**batch).logits.detach().numpy()
    assert logits == pytest.approx(probe(features), abs=2e-3)
    means = layer_norm(sums, sums.shape[-1:]).numpy()
    means = (means - means.mean(0)) / np.sqrt(means.var(0).mean())
    theirs = LogisticRegression(tol=1e-6, max_iter=1000).fit(means, labels).predict(means)
    assert np.mean(logits.argmax(1) == theirs) > 0.95


@pytest.mark.parametrize("kind", ["classes", "tags", "scores"])
def test_the_probe_agrees_with_scikit_learn(kind):
    if kind == "classes":
        targets, loss = SIGNAL.argmax(1), lambda z, y: cross_entropy(z, y, reduction="sum")
        theirs = LogisticRegression(C=0.1, tol=1e-8).fit(SCALED, targets).decision_function(SCALED)
    elif kind == "tags":
        targets = (SIGNAL > 1).astype(np.float32)
        loss = lambda z, y: binary_cross_entropy_with_logits(z, y, reduction="sum")  # noqa: E731
        fits = (LogisticRegression(C=0.1, tol=1e-8).fit(SCALED, each) for each in targets.T)
        theirs = np.stack([fit.decision_function(SCALED) for fit in fits], 1)
    else:
        targets, loss = SIGNAL, lambda z, y: ((z - y) ** 2).sum() / 2
        theirs = Ridge(10).fit(SCALED, targets).predict(SCALED)
    assert texts.fit_probe(FEATURES, targets, 3, loss, penalty=10)(FEATURES) == pytest.approx(theirs, abs=5e-3)


def test_out_of_fold_outputs_do_not_know_their_own_labels():
    random, loss = np.random.default_rng(1), lambda z, y: cross_entropy(z, y, reduction="sum")
    noise, labels = random.normal(size=(100, 200)), random.integers(2, size=100)
    noise, labels = np.tile(noise, (2, 1)), np.tile(labels, 2)  # a copy must not vouch for its row
    assert np.mean(texts.fit_probe(noise, labels, 2, loss, 1)(noise).argmax(1) == labels) == 1
    assert (
        np.mean(
            texts.out_of_fold(noise, labels, 2, loss, 1, texts=[[n % 100] for n in range(200)]).argmax(1) == labels
        )
        < 0.65
    )


def test_only_a_classifier_with_most_of_the_classes_knows_them(tiny_bert):
    config = load_config(str(tiny_bert), id2label={0: "Bad", 1: "Good"})
    load_model(AutoModelForSequenceClassification, str(tiny_bert), config).save_pretrained("saved")
    assert knows_classes("saved", ["good", "so-so", "bad"]) and not knows_classes("saved", ["good", "so-so"])
    assert not knows_classes("saved", ["spam", "ham"]) and not knows_classes(str(tiny_bert), ["0", "1"])
