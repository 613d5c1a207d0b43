import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from benchmarks.notebook_cells import run_cells, run_until_training
from tests.entities.test_labelled import write_csv
from tests.support.edits import evaluation_of, scored_rows
from tests.support.helpers import results_of
from trainbook.errors import TrainbookError
from trainbook.predicting import commands
from trainbook.readers.sources import SAMPLES
from trainbook.retrieval import Query, load_text_format

pytestmark = pytest.mark.offline
DINGHY = SAMPLES / "dinghy"
TEXTS = ["the food was great", "slow service and a long wait for a table " * 9]


@pytest.fixture(scope="module")
def library():
    return pytest.importorskip("sentence_transformers")


@pytest.fixture(scope="module")
def tuned(lively_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned") / "run"
    parameters = {"model": lively_bert, "query_prompt": "ask: ", "passage_prompt": "tell: ", "max_length": 32}
    parameters |= {"learning_rate": 3e-3, "max_steps": 9, "training_args": {"bf16": False}}
    run_cells("text_embeddings", parameters | {"output_dir": folder})
    return folder


@pytest.fixture(scope="module")
def cells(lively_bert, tmp_path_factory):
    parameters = {"model": lively_bert, "training_args": {"bf16": False}, "hard_negatives": 2}
    return run_until_training("text_embeddings", parameters | {"output_dir": tmp_path_factory.mktemp("cells")})


def example(positive, negatives, relevant=()):
    query = Query(f"the food {'a ' * positive}", dict.fromkeys([positive, *relevant], 1), [])
    return {"query": query, "positive": positive, "negatives": negatives}


def gradients_of(model, losses):
    model.zero_grad()
    total = 0
    for loss in losses:
        loss.backward()
        total += loss.item()
    return total, {
        name: weight.grad.clone() for name, weight in model.named_parameters() if weight.grad is not None
    }


def assert_same(found, expected):
    assert found[0] == pytest.approx(expected[0], rel=1e-4)
    ours, theirs = (torch.cat([each[1][name].flatten() for name in found[1]]) for each in (found, expected))
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()


def test_the_loss_and_its_gradients_are_those_of_sentence_transformers(cells, library, lively_bert):
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    examples, model = [example(n, [10 + n]) for n in range(5)], cells["build_model"]()
    found = gradients_of(model, [cells["summed_loss"](model, cells["collate"](examples)) / 5])
    theirs = library.SentenceTransformer(str(lively_bert), device="cpu").eval()
    columns = [[each["query"].text for each in examples], cells["corpus"][0:5], cells["corpus"][10:15]]
    loss = MultipleNegativesRankingLoss(theirs, scale=1 / cells["settings"].temperature)
    assert_same(
        found, gradients_of(theirs[0].auto_model, [loss([theirs.preprocess(each) for each in columns], None)])
    )


@pytest.mark.parametrize("parts", [2, 3, 40])
def test_a_batch_in_parts_has_the_whole_batchs_loss_and_gradients(cells, parts):
    model, loss = cells["build_model"](), cells["summed_loss"]
    batch = cells["collate"](cells["batches"].prepared(0, cells["batches"].indices(0)[:7]))
    in_parts = gradients_of(model, (loss(model, part) for part in loss.share_out(model, batch, parts, seed=[0])))
    assert_same(in_parts, gradients_of(model, [loss(model, batch)]))


def test_dropout_is_the_same_in_both_passes(cells):
    seen, model = [], cells["build_model"]().train()
    for layer in filter(lambda layer: isinstance(layer, torch.nn.Dropout), model.modules()):
        layer.p = 0.3

    def encode(model, items):
        seen.append(vectors := cells["embed"](model, items))
        return vectors

    loss = type(cells["summed_loss"])(encode, cells["contrastive_loss"])
    parts = loss.share_out(model, cells["batches"][0], 2, seed=[0])
    for part in parts:
        loss(model, part)
    assert torch.allclose(torch.cat(seen[:2]), torch.cat(seen[2:]), atol=1e-6)
    assert not torch.allclose(seen[0], cells["embed"](model, parts[0]["items"]), atol=1e-3)


def test_a_repeated_passage_is_encoded_once_and_no_known_positive_is_a_negative(cells):
    batch = cells["collate"]([example(0, [1]), example(1, [2], relevant=[0]), example(0, [3, 2])])
    assert (len(batch["items"]), batch["labels"].tolist()) == (3 + 4, [0, 1, 0])
    assert batch["is_hidden"].nonzero().tolist() == [[1, 0]]


def test_mined_negatives_are_the_nearest_passages_under_the_margin(cells):
    queries = cells["train_queries"]
    vectors = cells["embed_all"](cells["untuned"](), [query.text for query in queries], "query")
    for query, row, mined in zip(queries, vectors @ cells["corpus_vectors"].T, cells["negatives_of"], strict=True):
        allowed = np.sort(row[row < row[list(query.relevant)].max() - 0.01])[::-1]
        assert row[mined] == pytest.approx(allowed[:6], abs=1e-5)


def test_the_saved_model_gives_the_same_vectors_in_both_libraries_and_from_predict(tuned, library):
    searcher = library.SentenceTransformer(str(tuned / "model"), device="cpu")
    tokenizer, model = AutoTokenizer.from_pretrained(tuned / "model"), AutoModel.from_pretrained(tuned / "model")
    for kind, prompt, encode in (
        ("query", "ask: ", searcher.encode_query),
        ("passage", "tell: ", searcher.encode_document),
    ):
        commands.predict(tuned, write_csv([kind], ([text] for text in TEXTS)), Path(f"{kind}.csv"))
        ours = np.array(pd.read_csv(f"{kind}.csv")["embedding"].map(json.loads).tolist())
        plain = [
            model(**tokenizer(prompt + text, truncation=True, return_tensors="pt"))[0][0].mean(0) for text in TEXTS
        ]
        assert np.allclose(ours, encode([text.strip() for text in TEXTS]), atol=1e-4)
        assert np.allclose(ours, torch.nn.functional.normalize(torch.stack(plain)).detach(), atol=1e-4)


def test_plain_lines_are_not_embedded_with_a_guessed_prompt(tuned):
    Path("texts.txt").write_text("\n".join(TEXTS))
    with pytest.raises(TrainbookError, match="-p texts_are query"):
        commands.predict(tuned, "texts.txt", Path("out.csv"))
    assert len(commands.predict(tuned, "texts.txt", Path("out.csv"), {"texts_are": "query"})) == 2


def test_a_search_finds_what_was_scored(tuned):
    rows = scored_rows(tuned)
    Path("queries.txt").write_text("\n".join(row["query"] for row in rows))
    commands.predict(
        tuned, "queries.txt", Path("out.csv"), {"passages": str(DINGHY / "corpus.jsonl"), "top_passages": 2}
    )
    found = pd.read_csv("out.csv")
    assert found["rank"].tolist() == [1, 2] * len(rows)
    assert found["passage"][::2].tolist() == [row["first, tuned"] for row in rows]


def test_scoring_a_table_of_pairs_searches_the_passages_of_trained_queries_too(lively_bert, capsys):
    data = write_csv(["query", "passage"], ([f"the food {n}", f"great service {n}"] for n in range(30)))
    run_cells("text_embeddings", {"data": data, "model": lively_bert, "max_steps": 1, "output_dir": "run"})
    assert evaluation_of("run", data)["rows"] == 6
    assert "Searching among 30 passages" in capsys.readouterr().out


@pytest.mark.parametrize("shortlist", [1000, 1], ids=["whole corpus", "a shortlist that hides the harm"])
def test_tuning_that_does_harm_leaves_the_untuned_model(lively_bert, shortlist, monkeypatch):
    if shortlist == 1:  # on one passage, every model ties
        monkeypatch.setattr("trainbook.retrieval.shortlist", lambda *given: np.arange(1))
    texts = [f"{one} {other}" for one in "abcdefgh" for other in "ijklm"]
    near = [f"{text} ." for text in texts[1::2]]
    Path("data").mkdir()
    # Training pairs each text with another, where the held-out queries want the text itself.
    splits = {
        "train": (texts[::2], texts[-1::-2]),
        "dev": (near[:10], texts[1:20:2]),
        "test": (near[10:], texts[21::2]),
    }
    for split, columns in splits.items():
        Path(write_csv(["query", "passage"], zip(*columns, strict=True))).rename(f"data/{split}.csv")
    parameters = {"data": "data", "model": lively_bert, "learning_rate": 1.0, "max_steps": 8, "output_dir": "run"}
    parameters["training_args"] = {"warmup_steps": 0}
    run_cells("text_embeddings", parameters)
    results = results_of("run")
    assert results["kept"]["step"] == 0
    assert results["metrics"] == results["baseline"]
    assert shortlist == 1 or results["last_validation"]["ndcg_at_10"] < results["kept"]["score"]


def test_a_models_own_pooling_and_prompts_are_kept(lively_bert, library):
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

    modules = [Transformer(str(lively_bert)), Pooling(32, "cls")]
    library.SentenceTransformer(modules=modules, prompts={"query": "find: "}, device="cpu").save("first")
    own = load_text_format("first", 64)
    own.save_pretrained(Path("first"))
    assert load_text_format("first", 100).tokenizer.model_max_length == 100
    assert (own.pooling, own.prompts) == ("cls", {"query": "find: ", "passage": ""})
    library.SentenceTransformer(modules=[modules[0], Pooling(32, "max")], device="cpu").save("largest")
    with pytest.raises(TrainbookError, match="does more than pool"):
        load_text_format("largest", 64)
    Path("e5-small-v2").symlink_to(lively_bert)
    assert load_text_format("e5-small-v2", 64).prompts == {"query": "query: ", "passage": "passage: "}
