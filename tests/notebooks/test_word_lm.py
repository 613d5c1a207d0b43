"""The notebook's own cells, run in this process up to its training, and whole runs of it."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from benchmarks.notebook_cells import run_cells, run_until_training
from tests.support.forks import without_trainbook
from tests.support.helpers import ROOT, TRAINBOOK, flags, largest_gap, log_of, results_of, succeed
from trainbook.errors import TrainbookError
from trainbook.training import train
from trainbook.word_lm import measure_tokens, perplexities, scores

pytestmark = pytest.mark.offline
SMALL = {"embedding_size": 16, "hidden_size": 24, "layers": 2, "batch_size": 4, "bptt": 8, "sampled_words": 20}
every_kind = pytest.mark.parametrize("kind", ["LSTM", "gru", "TRANSFORMER"])


@pytest.fixture
def notebook_with(short_text):
    return lambda **parameters: run_until_training("word_lm", SMALL | {"data": short_text} | parameters)


def trained(notebook, **changes):
    options = {name: notebook[name] for name in ("steps", "validate", "schedule", "rate_at", "stall_factor")}
    parts = (notebook[name] for name in ("run", "build_model", "streams", "summed_loss"))
    return train(*parts, lower_is_better=True, **options | changes)


@every_kind
def test_a_later_word_or_another_stream_changes_no_earlier_logit(kind, notebook_with, device):
    lm = notebook_with(model=kind)["build_model"]().to(device).eval()
    words = torch.arange(16, device=device).view(2, 8)
    changed = words.clone()
    changed[0, 5], changed[1] = 20, 21
    before, after = (lm.logits(lm(each)[0])[0] for each in (words, changed))
    assert torch.allclose(before[:5], after[:5], atol=1e-6)
    assert all((before[place] - after[place]).abs().max() > 1e-5 for place in (5, 6, 7))


def test_the_steps_written_out_equal_pytorchs(notebook_with):
    notebook = notebook_with()
    for ours, theirs in {"new_hidden": "torch_hidden", "new_cell": "torch_cell", "attended": "built_in"}.items():
        assert torch.allclose(notebook[ours], notebook[theirs], atol=1e-6), ours
    assert torch.allclose(notebook["full_loss"], cross_entropy(notebook["logits"], notebook["labels"]))


@torch.no_grad()
def test_a_blocks_attention_equals_the_steps_written_out(notebook_with):
    notebook = notebook_with()
    projections = [notebook[name] for name in ("to_queries", "to_keys", "to_values")]
    for heads, output, weights in [(1, "attended", "attention_weights"), (2, "joined", "head_weights")]:
        block = notebook["Block"](8, 16, heads, dropout=0, pre_norm=True)
        block.query_key_value.weight.copy_(torch.cat([each.weight for each in projections]))
        block.query_key_value.bias.copy_(torch.cat([each.bias for each in projections]))
        mixed, found = block.attend(notebook["embeddings"][None])
        assert torch.allclose(mixed, block.mix(notebook[output]), atol=1e-6)
        assert torch.allclose(found, notebook[weights], atol=1e-6)


@pytest.mark.parametrize("pre_norm", [True, False])
def test_a_block_equals_pytorchs_layer_under_a_causal_mask(pre_norm, notebook_with):
    block, x = notebook_with()["Block"](8, 16, 2, dropout=0, pre_norm=pre_norm), torch.randn(3, 5, 8)
    stock = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True, norm_first=pre_norm)
    stock.load_state_dict(dict(zip(stock.state_dict(), block.state_dict().values(), strict=True)))
    assert torch.allclose(block(x), stock(x, torch.ones(5, 5, dtype=torch.bool).triu(1)), atol=1e-5)


def test_perplexity_weighs_every_token_alike():
    assert perplexities({"test": np.array([1.0] * 9 + [3.0])})["test_perplexity"] == pytest.approx(3.32, abs=0.005)


@every_kind
@torch.no_grad()
def test_scoring_predicts_each_token_once_from_the_text_before_it(kind, notebook_with, monkeypatch):
    monkeypatch.setattr(scores, "PASSAGE_TOKENS", 25)
    notebook = notebook_with(model=kind)
    lm, ids = notebook["build_model"]().eval(), notebook["text"].ids["train"][:44]
    by_hand = []
    for target in range(1, 44):
        first = 0 if target <= 21 else 21  # two passages, of 21 and 22 targets
        if kind == "TRANSFORMER" and target - first > 8:
            first += ((target - first - 1) // 4 - 1) * 4  # windows of 8, every 4
        features, _ = lm(torch.tensor(ids[first:target], dtype=torch.long)[None])
        by_hand.append(-lm.logits(features[0, -1]).log_softmax(0)[ids[target]].item())
    assert measure_tokens(lm, ids, notebook["exact_losses"], bptt=8) == pytest.approx(by_hand, abs=1e-5)


@pytest.mark.parametrize("tied", [True, False])
def test_the_sampled_softmax_estimates_the_full_one_without_bias(tied, notebook_with):
    notebook = notebook_with(tied=tied, sampled_words=40)
    lm, inclusion, features = (
        notebook["build_model"](),
        notebook["inclusion_probabilities"],
        3 * torch.randn(1, 16),
    )
    assert inclusion.max() == 1 and inclusion.min() < 0.3

    class Evenly:
        def __init__(self, number):
            self.random = lambda: (number + 0.5) / 1000

    draws = [notebook["draw_words"](Evenly(number)) for number in range(1000)]
    assert all(len(set(draw["sampled"].tolist())) == 40 for draw in draws)
    for label in torch.tensor([[0], [len(inclusion) - 1]]):
        # e to the loss is Z over the right word's own term, so its mean shows any bias in Z.
        exact = cross_entropy(lm.logits(features), label).exp().item()
        estimates = [notebook["sampled_loss"](lm, features, label, **draw).exp().item() for draw in draws]
        assert np.mean(estimates) == pytest.approx(exact, rel=0.002)
        uncorrected = notebook["sampled_loss"](lm, features, label, draws[0]["sampled"], torch.ones(40))
        assert uncorrected.exp().item() < 0.9 * exact


def test_the_neural_cache_bets_on_what_followed_like_features(short_text):
    notebook = run_cells("word_lm", SMALL | {"data": short_text, "max_steps": 0})
    notebook["REMEMBERED"] = 3
    features, labels = torch.randn(300, 4), torch.randint(3, (300,))
    by_hand = [0.0]
    for now in range(1, 300):
        past = range(max(now - 3, 0), now)
        weights = {then: math.exp(7 * torch.cosine_similarity(features[now], features[then], 0)) for then in past}
        by_hand.append(sum(weights[then] for then in past if labels[then] == labels[now]) / sum(weights.values()))
    assert notebook["cache_probabilities"](features, labels, [7])[:, 0].tolist() == pytest.approx(
        by_hand, abs=1e-5
    )


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_the_classic_recipe_equals_a_plain_loop_that_carries_its_state(kind, notebook_with):
    options = {"bf16": False, "gradient_accumulation_steps": 5}  # five shares of four streams: one is empty
    notebook = notebook_with(
        model=kind, optimizer="sgd", learning_rate=2, dropout=0, sampled_words="all", bptt=64, epochs=3,
        training_args=options, output_dir="run",
    )  # fmt: skip
    streams, validations = notebook["streams"], iter([5.0, 6.0, 4.0])
    ours = trained(notebook, validate=lambda lm: {"perplexity": next(validations)})

    torch.manual_seed(0)
    lm = notebook["build_model"]()
    for epoch, rate in enumerate([2, 2, 0.5]):
        state = None
        for step in range(streams.steps_per_epoch):
            batch = streams[epoch * streams.steps_per_epoch + step]
            features, state = lm(batch["words"], None if state is None else state.detach())
            lm.zero_grad()
            cross_entropy(lm.logits(features).transpose(1, 2), batch["labels"]).backward()
            torch.nn.utils.clip_grad_norm_(lm.parameters(), 0.25)
            torch.optim.SGD(lm.parameters(), rate).step()
    assert streams.steps_per_epoch > 2 and largest_gap(ours.state_dict(), lm.state_dict()) < 1e-5


def test_a_resumed_run_remembers_its_stalls(notebook_with):
    parameters = {"optimizer": "sgd", "bptt": 64, "epochs": 4, "save_steps": 1, "output_dir": "run"}
    validations = iter([5.0, 6.0])
    with pytest.raises(StopIteration):
        trained(notebook_with(**parameters), validate=lambda lm: {"perplexity": next(validations)})
    trained(notebook_with(**parameters), validate=lambda lm: {"perplexity": 7.0})
    assert [line["learning_rate"] for line in log_of("run") if line["epoch"] % 1 == 0] == [20, 20, 5, 1.25]


def test_dropout_zero_turns_off_the_extra_kinds_too(notebook_with):
    for dropout, varies in ((0.3, True), (0, False)):
        lm, words = notebook_with(dropout=dropout, extra_dropout=True)["build_model"](), torch.arange(8)[None]
        assert torch.equal(lm(words)[0], lm(words)[0]) != varies
        lm(words)[0].sum().backward()
        assert (lm.body.layers[0].weight_hh_l0.grad == 0).any() == varies


@pytest.mark.parametrize(
    ("epochs", "averaging", "has_extra"), [(5, 0, False), (6, 0, True), (8, 0.15, False), (9, 0.15, True)]
)
def test_averaged_weights_put_off_the_extra_dropout(epochs, averaging, has_extra, notebook_with):
    notebook = notebook_with(epochs=epochs, weight_averaging=averaging, extra_dropout=None, dropout=None)
    assert (notebook["build_model"]().word_dropout.p > 0) == has_extra


@pytest.mark.parametrize(
    ("given", "rises"),
    [({}, True), ({"dropout": 0.2}, False), ({"dropout": 0.2, "rising_dropout": True}, True),
     ({"model": "Transformer"}, False), ({"optimizer": "sgd"}, False), ({"preset": "sample"}, False)],
)  # fmt: skip
def test_dropout_rises_in_laptop_unless_its_rate_is_given(given, rises, notebook_with):
    factor_at = notebook_with(**{"preset": "laptop", "dropout": None, "max_steps": 8} | given)["dropout_factor_at"]
    assert (factor_at and list(map(factor_at, (0, 4, 7)))) == ([0, 1, 1.5] if rises else None)


@pytest.mark.parametrize("rate", [300, 10_000], ids=["a huge perplexity", "an infinite one"])
def test_a_rate_that_ruins_the_model_is_called_diverged(rate, notebook_with):
    with pytest.raises(TrainbookError, match="training diverged"):
        trained(notebook_with(optimizer="sgd", learning_rate=rate, max_steps=20))


def test_the_notebook_keeps_given_tokens_and_holds_out_from_throughout_unless_told(notebook_with):
    lines = ["mr. zoë does n't row"] * 200 + ["all rights reserved"] * 40
    Path("book.txt").write_text("\n".join(lines), encoding="cp850")
    for parameters, line in [
        ({}, "mr. zoë does n't row"),
        ({"tokenizer": "punctuation"}, "mr . zoë does n't row"),
        ({"hold_out": "end"}, "all rights reserved"),
    ]:
        text = notebook_with(data="book.txt", encoding="cp850", **parameters)["text"]
        assert set(text.vocabulary.decode(text.ids["test"]).split("<eos>")) == {"", f" {line} "}


def test_bad_input_is_refused_before_training(notebook_with):
    for message, parameters in {
        "Unknown model 'LTSM'. Did you mean 'LSTM'": {"model": "LTSM"},
        "RNN_TANH is left out": {"model_cls": "RNN_TANH"},
        "Give only one": {"model": "GRU", "model_cls": "LSTM"},
        "3 heads cannot share a width of 16": {"model_cls": "Transformer", "heads": 3},
        "fewer than one batch of 500 x 8": {"batch_size": 500},
        "not in the vocabulary: 'Zebra', 'yak'": {"prompt": "the Zebra, the yak"},
    }.items():
        with pytest.raises(TrainbookError, match=message):
            notebook_with(**parameters)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "kind", "workers", "rate"), [("const", "GRU", 1, 20), ("distributed", "transformer", 3, 5)]
)
def test_the_parameter_files_run_and_the_readmes_code_loads_the_model(file, kind, workers, rate):
    succeed(*TRAINBOOK, "copy", "word_lm")
    parameters = {"model_cls": kind, "use_cache": False, "data": "sample:python-docs", "max_steps": 3}
    command = f"run word_lm.ipynb -f configs/{file}.yaml --workers {workers} -p output_dir runs/NAME"
    succeed(*TRAINBOOK, *command.split(), *flags(parameters))
    results = results_of("runs/NAME")
    assert (results["workers"], log_of("runs/NAME")[0]["learning_rate"]) == (workers, rate)
    assert results["with_neural_cache"]["validation_perplexity"] < results["metrics"]["validation_perplexity"]

    readme = (ROOT / "language-modeling" / "README.md").read_text()
    (code,) = [block for block in re.findall("```python\n(.*?)```", readme, re.DOTALL) if "LanguageModel" in block]
    assert len(without_trainbook(code).split()) == 5


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_recurrent_layers_are_outside_a_gpus_mixed_precision(kind, tiny):
    """cuDNN would run them in fp16 even under bf16, which has no loss scaler."""
    notebook = run_until_training("word_lm", tiny("word_lm").parameters | {"model": kind, "batch_size": 4})
    lm, in_mixed_precision = notebook["build_model"](), []
    for layer in lm.body.layers:
        layer.register_forward_pre_hook(lambda *_: in_mixed_precision.append(torch.is_autocast_enabled("cuda")))
    torch.set_autocast_enabled("cuda", True)  # the context manager would decline without a GPU
    try:
        lm(torch.tensor([[1, 2, 3]]))
    finally:
        torch.set_autocast_enabled("cuda", False)
    assert in_mixed_precision == [False, False]
