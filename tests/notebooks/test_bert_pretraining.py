"""The notebook's own cells, run in this process up to its training."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from torch.optim.optimizer import register_optimizer_step_post_hook
from transformers import AutoModelForMaskedLM, AutoTokenizer, BertForMaskedLM, BertForPreTraining

from benchmarks.notebook_cells import run_cells, run_until_training
from tests.support.helpers import ROOT, TRAINBOOK, log_of, results_of, succeed
from trainbook.errors import TrainbookError
from trainbook.pretraining import score_model
from trainbook.readers.python_docs import python_docs
from trainbook.storage import run_folder
from trainbook.training import train

SMALL = {"architecture": {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}, "vocab_size": 400}
CONTINUE = ROOT / "language-modeling" / "configs" / "continue_pretraining.yaml"
offline = pytest.mark.offline


def notebook_with(**parameters):
    return run_until_training("bert_pretraining", ({} if "model" in parameters else SMALL) | parameters)


def trained(notebook):
    return train(
        notebook["run"], notebook["build_model"], notebook["batches"], notebook["summed_loss"],
        steps=notebook["steps"], validate=notebook["validate"], lower_is_better=True, rate_at=notebook["rate_at"],
    )  # fmt: skip


def padded(examples):
    def stack(rows, filler=0):
        rows = [torch.tensor(row, dtype=torch.long) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=filler)

    batch = {name: stack([each[name] for each in examples]) for name in ("input_ids", "token_type_ids")}
    batch["attention_mask"] = stack([[1] * len(each["labels"]) for each in examples])
    return batch | {"labels": stack([each["labels"] for each in examples], -100)}


@offline
@pytest.mark.parametrize("whole_words", [False, True])
def test_masking_has_its_shares_and_spares_special_tokens(whole_words):
    notebook = notebook_with(whole_word_masking=whole_words)
    tokenizer = notebook["tokenizer"]
    ids = np.array(tokenizer(" [SEP] ☃ ".join(python_docs()) * 3, verbose=False)["input_ids"])
    seen, labels = notebook["mask"](ids, np.random.default_rng(0))
    special, picked = np.isin(ids, tokenizer.all_special_ids), labels != -100
    assert special.sum() > 100 and not picked[special].any()
    assert (labels[picked] == ids[picked]).all() and (seen[~picked] == ids[~picked]).all()
    assert picked.mean() == pytest.approx(0.15, abs=0.005)
    hidden, kept = seen[picked] == tokenizer.mask_token_id, seen[picked] == ids[picked]
    assert [hidden.mean(), kept.mean()] == pytest.approx([0.8, 0.1], abs=0.007)
    assert not np.isin(seen[picked][~hidden], tokenizer.all_special_ids).any()
    continues = np.char.startswith(tokenizer.convert_ids_to_tokens(ids[1:].tolist()), "##")
    assert (picked[1:] == picked[:-1])[continues].all() == whole_words


@offline
@pytest.mark.parametrize("objective", ["mlm+sop", "mlm+nsp"])
def test_pair_labels_say_what_was_done_to_the_text(objective):
    # Each line names its document and its place in it.
    documents = ("\n".join(f"Story {story} , line {line} ." for line in range(30)) for story in range(40))
    Path("stories.txt").write_text("\n\n".join(documents))
    notebook = notebook_with(data="stories.txt", objective=objective)
    windows, random, labels = notebook["windows_by_phase"][0], np.random.default_rng(0), []
    for index in range(len(windows)):
        example = notebook["make_example"](windows[index], random, windows)
        ids = np.where(example["labels"] < 0, example["input_ids"], example["labels"])
        halves = [ids[example["token_type_ids"] == kind] for kind in (0, 1)]
        assert len(ids) <= 32 and ids[0] == notebook["CLS"] and halves[0][-1] == halves[1][-1] == notebook["SEP"]
        first, second = (
            [(int(line.split()[1]), int(line.split()[-1])) for line in text.replace(",", " ").split(".")[:-1]]
            for text in map(notebook["tokenizer"].decode, (halves[0][1:-1], halves[1][:-1]))
        )
        if not first or not second:  # a window of one sentence is cut between words
            continue
        labels.append(example["pair_label"])
        if example["pair_label"] == 0:
            assert second[0] == (first[-1][0], first[-1][1] + 1)
        elif objective == "mlm+sop":
            assert first[0] == (second[-1][0], second[-1][1] + 1)
        else:
            assert len({story for story, _ in first + second}) == 2 and first[0][0] != second[0][0]
    assert len(labels) > 200 and np.mean(labels) == pytest.approx(0.5, abs=0.1)


@offline
@pytest.mark.parametrize(("objective", "stock_class"), [("mlm+sop", BertForPreTraining), ("mlm", BertForMaskedLM)])
def test_loss_gradients_and_scores_equal_the_stock_padded_models(objective, stock_class, device):
    notebook = notebook_with(objective=objective, max_eval_examples=9, head_start=False)
    examples, ours = list(notebook["validation"]), notebook["build_model"]().to(device)
    stock = stock_class(ours.config.from_dict(ours.config.to_dict()))
    stock.load_state_dict(ours.state_dict())
    inputs = padded(examples)
    assert not inputs["attention_mask"].all() and stock.config._attn_implementation == "sdpa"
    if objective != "mlm":
        inputs["next_sentence_label"] = torch.tensor([each["pair_label"] for each in examples])
    expected = stock(**inputs)
    expected.loss.backward()

    batch = {k: v.to(device) if torch.is_tensor(v) else v for k, v in notebook["collate"](examples).items()}
    loss = sum(term / (batch[name] >= 0).sum() for name, term in notebook["summed_loss"](ours, batch).items())
    loss.backward()
    assert loss.item() == pytest.approx(expected.loss.item(), abs=1e-5)
    for (name, weight), stock_weight in zip(ours.named_parameters(), stock.parameters(), strict=True):
        assert torch.allclose(weight.grad.cpu(), stock_weight.grad, atol=1e-5), name

    scores = score_model(ours, notebook["predict"], examples, notebook["collate"], batch_size=4)
    logits, labels = expected[1].detach(), inputs["labels"]
    losses = torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels, reduction="none")
    assert scores.metrics["mlm_loss"] == pytest.approx(losses[labels >= 0].mean().item(), abs=1e-5)
    assert scores.metrics["masked_accuracy"] == pytest.approx(
        (logits.argmax(2) == labels)[labels >= 0].float().mean().item()
    )
    assert scores.by_position["loss_from_32"] == pytest.approx(
        losses[:, 32:64][labels[:, 32:64] >= 0].mean().item(), abs=1e-5
    )


@offline
def test_each_phase_starts_its_own_schedule_and_keeps_the_moments():
    phases = [
        {"length": 16, "learning_rate": 0.004, "schedule": "linear", "warmup": 0},
        {"length": 600, "learning_rate": 0.002, "schedule": "linear", "warmup": 0.5},
        {"length": 24, "learning_rate": 0.001, "schedule": "cosine", "warmup": 0},
        {"length": 32, "learning_rate": 0.003, "schedule": "constant", "warmup": 0},
    ]
    notebook = notebook_with(phases=phases, max_steps=16, batch_size=2, max_eval_examples=2, output_dir="run")
    seen = []

    def note(optimizer, *arguments):
        state = optimizer.state[optimizer.param_groups[0]["params"][0]]
        seen.append((optimizer.param_groups[0]["lr"], int(state["step"]), state["exp_avg_sq"].clone()))

    with register_optimizer_step_post_hook(note):
        assert trained(notebook).config.max_position_embeddings == 600
    rates, counts, moments = zip(*seen, strict=True)
    by_hand = np.array([4, 3, 2, 1, 1, 2, 2, 1, 1, 0.8535534, 0.5, 0.1464466, 3, 3, 3, 3]) / 1000
    assert rates == pytest.approx(by_hand) and counts == tuple(range(1, 17))
    assert moments[3].any() and (moments[4] >= 0.998 * moments[3]).all()
    assert [line["learning_rate"] for line in log_of("run")] == pytest.approx(by_hand)
    assert [line["phase"] for line in log_of("run")] == [1] * 4 + [2] * 4 + [3] * 4 + [4] * 4


@offline
def test_laptop_masks_more_in_training_than_in_validation():
    notebook = notebook_with(preset="laptop", data="sample:python-docs", max_steps=100)
    trained_on = [notebook["batches"][step] for step in (0, 1, 40, 41, 98, 99)]
    scored = [notebook["validation"][index] for index in range(len(notebook["validation"]))]
    marks = notebook["tokenizer"].convert_tokens_to_ids(["[CLS]", "[SEP]", "[PAD]"])
    for examples, share in ((trained_on, 0.3), (scored, 0.15)):
        targets = sum(int((each["labels"] != -100).sum()) for each in examples)
        words = sum((~np.isin(each["input_ids"], marks)).sum() for each in examples)
        assert targets / words == pytest.approx(share, abs=0.025)


@offline
@pytest.mark.parametrize(
    ("lengths", "filled"),
    [([16], [(128, "linear")]), ([16, 600], [(128, "constant"), (8, "linear")])],
)
def test_fewer_phases_than_the_presets_still_end_on_a_falling_rate(lengths, filled):
    phases = [{"length": length} for length in lengths]
    settings = notebook_with(preset="laptop", data="sample:python-docs", phases=phases)["settings"]
    assert [(phase.batch_size, phase.schedule) for phase in settings.phases] == filled


@offline
def test_an_epoch_of_lines_trains_on_every_line_once_and_on_no_blank_one(tiny_bert):
    lines = [f"line {number}" for number in range(70)]
    Path("train.txt").write_text("\n\n \n".join(lines))
    Path("valid.txt").write_text("the food was good\n" * 20)
    recipe = yaml.safe_load(CONTINUE.read_text())
    notebook = notebook_with(**recipe | {"model": tiny_bert, "validation_data": "valid.txt"})
    windows, batches = notebook["windows_by_phase"][0], notebook["batches"]
    read = [windows[index].ids for step in range(notebook["steps"]) for index in batches.indices(step)]
    assert sorted(map(notebook["tokenizer"].decode, read)) == sorted(lines)
    assert [notebook["rate_at"](step) for step in range(3)] == pytest.approx([1e-4, 0.75e-4, 0.25e-4])


@offline
def test_the_full_preset_is_the_classic_recipe_and_a_short_run_keeps_512_positions():
    notebook = notebook_with(preset="full", data="sample:python-docs", max_steps=1_000_000, max_eval_examples=4)
    assert notebook["steps_by_phase"] == [900_000, 100_000]
    assert [(phase.length, phase.batch_size) for phase in notebook["settings"].phases] == [(128, 256), (512, 256)]
    assert [notebook["rate_at"](step) for step in (8_999, 900_499, 900_999)] == pytest.approx([1e-4, 5e-5, 1e-4])
    assert notebook_with(phases=[{"length": 16}])["config"].max_position_embeddings == 512


@offline
def test_what_cannot_be_trained_is_refused_before_training(tiny_bert, tiny_encoder):
    Path("bare").mkdir()
    for name in ("config.json", "model.safetensors"):
        Path("bare", name).write_bytes((tiny_bert / name).read_bytes())
    Path("one.txt").write_text("\n".join(python_docs()))
    for message, parameters in {
        "has only one. Give more documents": {"data": "one.txt", "objective": "mlm+nsp"},
        "model bare has no tokenizer": {"model": "bare"},
        "length 600, and model .* has 512 positions": {"model": tiny_bert, "phases": [{"length": 600}]},
        "is not a BERT encoder": {"model": tiny_encoder("roberta")},
        "Leave out either model or vocab_size": {"model": tiny_bert, "vocab_size": 500},
        "Did you mean 'length'": {"phases": [{"lenght": 64}]},
        "learning_rate of phase 2 cannot be 0": {"phases": [{"length": 16}, {"learning_rate": 0}]},
        "a list of one or more phases": {"phases": []},
        "must be a multiple of num_attention_heads": {"architecture": {"hidden_size": 30}},
        "Set schedule and warmup in phases": {"training_args": {"warmup_steps": 5}},
        "Parameter objective cannot be 'nsp'": {"objective": "nsp"},
    }.items():
        with pytest.raises(TrainbookError, match=message):
            notebook_with(**parameters)


@offline
@pytest.mark.slow
def test_the_model_loads_without_trainbook_continues_and_fine_tunes():
    Path("corpus.txt").write_text("\n\n".join(f"{text}\nA avó viu o avô e um avo." for text in python_docs()))
    short = {"max_steps": 4, "batch_size": 4, "max_eval_examples": 8}
    parameters = SMALL | short | {"data": "corpus.txt", "output_dir": "run"}
    run_cells("bert_pretraining", parameters)
    _, report = AutoModelForMaskedLM.from_pretrained("run/model", output_loading_info=True)
    assert not report["missing_keys"] and not report["mismatched_keys"]
    tokenizer = AutoTokenizer.from_pretrained("run/model")
    assert tokenizer.decode(tokenizer.encode("avó avô avo"), skip_special_tokens=True) == "avó avô avo"

    onward = notebook_with(model="run", data="corpus.txt", max_eval_examples=8)
    loss = onward["validate"](onward["build_model"]())["mlm_loss"]
    assert loss == pytest.approx(results_of("run")["metrics"]["mlm_loss"], abs=1e-5)
    run_folder.release()
    run_cells("bert_yelp", short | {"model": "run/model", "output_dir": "tuned"})
    assert json.loads(Path("tuned/model/config.json").read_text())["hidden_size"] == 32


@pytest.mark.slow
def test_a_copy_continues_multilingual_bert_from_its_parameter_file():
    succeed(*TRAINBOOK, "copy", "bert_pretraining")
    Path("train.txt").write_text("".join(f"A avó leu {count} livros ao avô.\n\n" for count in range(40)))
    Path("valid.txt").write_text("O avô comprou pão e leite para a avó, que estava em casa.\n" * 8)
    command = "run bert_pretraining.ipynb -f configs/continue_pretraining.yaml -p validation_data valid.txt"
    done = succeed(*TRAINBOOK, *command.split(), "-p", "output_dir", "run")
    results = results_of("run")
    assert "Weights that are new, and random: none." in done.stdout
    assert (results["steps"], results["data"]["rows"]) == (2, {"train": 40, "validation": 8})
    assert results["other_baselines"]["as_loaded"]["mlm_loss"] < results["baseline"]["mlm_loss"]


@offline
@pytest.mark.parametrize("objective", ["mlm+sop", "mlm"])
def test_the_worked_example_equals_the_librarys_pair_loss_and_the_packed_logits(objective):
    notebook = notebook_with(objective=objective)
    encoded = notebook["tokenizer"]("The function returns a list of the names.", "This list may be empty.")
    ids, types = notebook["join"]([notebook["sentence_ids"], notebook["next_ids"]])
    assert (ids.tolist(), types.tolist()) == (encoded["input_ids"], encoded["token_type_ids"])
    labels = notebook["pair_word_labels"]
    assert np.where(labels == -100, notebook["pair_ids"], labels).tolist() == encoded["input_ids"]
    by_hand = notebook["toy_mlm_loss"] + notebook["toy_pair_loss"]
    assert by_hand.item() == pytest.approx(notebook["library_loss"].item(), abs=1e-5)
    assert torch.allclose(notebook["packed_logits"][-3:], notebook["target_logits"], atol=1e-5)
