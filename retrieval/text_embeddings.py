# ---
# jupyter:
#   jupytext:
#     cell_metadata_filter: tags,-all
#     formats: ipynb,py:percent
#     notebook_metadata_filter: -jupytext.text_representation.jupytext_version
#     text_representation:
#       extension: .py
#       format_name: percent
#       format_version: '1.3'
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---
# %% [markdown]
# # Tune an embedding model for your own search
#
# **What you will build.** A search that finds the *passage*, or short text, that answers a *query*, even when the
# two share no word. Finding passages is called *retrieval*, and it is also how a chat model is given your
# documents. You will tune a model on your own queries, and measure whether that beats keyword search.
#
# **What you should know first.** Python. It helps to have fine-tuned a classifier in
# [bert_yelp](../text-classification/bert_yelp.ipynb). The [glossary](../docs/glossary.md) collects the terms.
#
# **What it costs.** Under a minute, and one download of 90 MB. In the table, *nDCG* is a score from 0 to 1 for
# how near the top a search puts the right passages. The *baseline* is the model before training.
#
# | preset | trains | on a CPU | nDCG (95% interval) | baseline |
# |:--|:--|:--|:--|:--|
# | `sample`, default | MiniLM on 144 model-written queries | 19 s, 1.3 GB | 0.99 (0.94 to 1.00) | 0.34 |
# | `laptop` | E5-small on your data, such as SciFact | 12 min, 3.2 GB | **0.74** (0.69 to 0.78) | 0.69 |
# | `full` | E5-base | needs a GPU | not measured here | |
#
# The times are from a CPU with bf16, a fast 16-bit number format. Older ones take longer.

# %% tags=["install", "hide-input"]
# Install trainbook where it is missing, as on Colab. Anywhere else, this cell does nothing.
import subprocess
import sys
from importlib.util import find_spec

REPOSITORY = "https://repository.invalid/trainbook"
package = find_spec("trainbook")
if package is None or package.origin is None:  # a folder that only has the name is not the package
    subprocess.run([sys.executable, "-m", "pip", "install", f"git+{REPOSITORY}"], check=True)

# %% [markdown]
# ## Parameters
#
# You can leave these as they are, and most of their terms will become clear as you go. To change one, edit it
# here, or from a terminal: `trainbook run text_embeddings -p data faq.csv`. `None` means the preset's value.

# %% tags=["parameters"]
preset = None  # sample, laptop or full; None is sample, or laptop once data is given
data = None  # queries with their passages: a table, a folder (see README.md), or a Hub id
passages = None  # further passages to search among: a table, a text on each line, or a folder of .txt files
model = None  # an embedding model: its name on the Hub, a folder, or a finished run; None suits the language
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it

# A first reading can skip the rest.
# The loss
temperature = None  # similarities are divided by this, so a lower one makes small differences count more
hard_negatives = 1  # wrong passages that look right, added for each query in a batch
margin = 0.01  # a mined negative must be this much less similar to the query than its right passage is
# Training
seed = 0  # decides the splits, the order of the pairs and the negatives that are drawn
batch_size = None  # queries per step, over all the workers together
learning_rate = None  # the peak of the schedule
epochs = None  # passes over the training pairs, or auto to fit the preset's budget of tokens
max_steps = None  # updates of the model, in place of epochs; 0 scores the model without training it
dropout = 0.0  # the share of activations that are zeroed in training
max_length = None  # the tokens that are read of a text; the rest is cut off
query_prompt = None  # a text to put before each query; None is the model's own
passage_prompt = None  # the same for each passage
max_train_examples = None  # a seeded subset of this many training queries, or all
max_eval_examples = None  # a seeded subset of this many validation queries, and of test queries, or all
validation_passages = None  # validation searches a shortlist of about this many passages, to save time
# Reading the data: the notebook asks for one of these if it needs it
query_column = None  # the column of queries; None finds it
passage_column = None  # the column of passages that answer them; None finds it
relevance_column = None  # the column that says how relevant each passage is, or none; None finds it
group_column = None  # rows that agree in this column, such as one document's, stay in one split
data_config = None  # the configuration of a Hub data set, or a workbook's sheet
encoding = None  # such as cp1252; None detects it
separator = None  # between a table's columns; None detects it
header = None  # True, False or the number of the header's row; None detects it
max_skipped_share = None  # stop if more of the rows than this are unusable; None is 0.05
# Speed and memory
tokens_at_once = None  # a longer batch is taken in parts, for the same result. Lower it to save memory
training_args = None  # a dict for transformers.TrainingArguments, such as {"bf16": False}
# Saving and sharing
save_steps = None  # steps between checkpoints
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which quote your data

# %% [markdown]
# A *preset* is a set of values that go well together.

# %% tags=["hide-input"]
# The presets: one column each for sample, laptop and full.
MINI, SMALL, BASE = "sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2", "intfloat/e5-base-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SQUAD = "sentence-transformers/squad"  # questions, each with the paragraph of Wikipedia that answers it
# fmt: off
PRESETS: dict[str, tuple[object, ...]] = {
    #                       sample           laptop   full
    "data":                ("sample:dinghy", SQUAD,   SQUAD),
    "model":               (MINI,            SMALL,   BASE),
    "temperature":         (0.05,            0.02,    0.02),
    "batch_size":          (16,              32,      256),
    "learning_rate":       (1e-4,            5e-5,    3e-5),
    "epochs":              (3,               "auto",  "auto"),
    "auto_tokens":         (50_000,          500_000, 200_000_000),  # the budget of auto
    "max_length":          (128,             384,     512),
    "tokens_at_once":      (4096,            4096,    32_768),
    "validation_passages": (1000,            700,     50_000),
    "max_train_examples":  ("all",           10_000,  "all"),
    "max_eval_examples":   ("all",           500,     5000),
    "save_steps":          (100,             10,      100),
}
# fmt: on

# %% [markdown]
# ## The data
#
# We start a run, which checks the parameters and opens a folder for the results, and read the data. All the
# passages together are the *corpus*. Each query has one or more *relevant* passages in it, also called its
# *positives*. The model learns from the *training* queries. The *validation* queries choose which version of it to
# keep, and the *test* queries give the final score. The queries are split in this way, but the corpus is not.
#
# The `sample` data is **model-written**. It is the help pages of a made-up sailing club, with questions from
# beginners who do not know what a boat's parts are called.

# %% tags=["hide-input"]
# Import the libraries, check the parameters and start the run.
import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from trainbook import plots, retrieval
from trainbook.progress import say
from trainbook.run import Run
from trainbook.settings import at_least, between

ALLOWED = {
    "passages": str,
    "hard_negatives": between(0, 50),
    "margin": between(-2.0, 2.0),
    "max_length": at_least(16),
    "query_prompt": str,
    "passage_prompt": str,
}
run = Run.from_notebook("text_embeddings", globals(), PRESETS, ALLOWED)
settings = run.settings

# %%
collection = run.read(retrieval.read_collection)
train_queries, validation_queries, test_queries = collection.splits.values()
corpus = collection.corpus["text"]  # corpus[n] is passage number n

first_queries = [query.text for query in train_queries[:4]]
their_passages = [corpus[min(query.relevant)] for query in train_queries[:4]]
plots.table(pd.DataFrame({"query": first_queries, "a relevant passage": their_passages}))

# %% [markdown]
# ## The score: is the right passage near the top?
#
# A search gives a *ranking*: the passages in order, best first. We score its first ten.
#
# - *Recall* is the share of the query's relevant passages that are among them.
# - The *reciprocal rank* is 1 over the rank of the first relevant one: 1 for first, and 1/2 for second. Its mean
#   over the queries is called *MRR*.
# - *nDCG*, the normalized discounted cumulative gain, is our headline score. It adds up the *grades* of the ten,
#   where a grade says how relevant a passage is. It divides each by `log2(rank + 1)`, so that lower places count
#   less. Then it divides that sum by the best possible one, so that a perfect ranking scores 1.
#
# Here is one made-up query. Passage 7 has grade 2, passage 4 has grade 1, and a search ranks them third and first.

# %%
grade_of, toy_ranking = {7: 2.0, 4: 1.0}, np.array([4, 9, 7, 1, 0])
discounts = 1 / np.log2(np.arange(1, 6) + 1)  # for ranks 1 to 5: 1, 0.63, 0.5, 0.43, 0.39
grades_found = np.array([grade_of.get(number, 0) for number in toy_ranking])  # 1, 0, 2, 0, 0
best_grades = np.array(sorted(grade_of.values(), reverse=True))  # 2, 1: all the relevant ones, found or not
gained = (grades_found * discounts).sum()
best_possible = (best_grades * discounts[: len(best_grades)]).sum()
print(f"nDCG by hand: {gained:.2f} / {best_possible:.2f} = {gained / best_possible:.2f}")
plots.table(retrieval.marks_of([retrieval.Query("made up", grade_of, [])], toy_ranking[None]))

# %% [markdown]
# ## A baseline: keyword search
#
# A *baseline* is a score to beat. *BM25* is the formula behind most search boxes. A passage gets points for each
# word that it shares with the query. A rare word earns more than a common one, each repeat of a word earns less
# than the last, and long passages are marked down. It needs no training, and is hard to beat on names and codes.

# %%
test_texts = [query.text for query in test_queries]
by_keywords = run.compute_once(retrieval.keyword_search, test_texts, corpus)  # (queries, 100 passage numbers)
marks = {"bm25": retrieval.marks_of(test_queries, by_keywords)}
say(f"BM25 has an nDCG of {marks['bm25']['ndcg_at_10'].mean():.3f}.")

# %% [markdown]
# ## From a text to one vector
#
# An *embedding model* turns a text into one list of numbers, a vector called its *embedding*. It has been
# *pretrained* so that texts with like meanings get vectors that point the same way. We call it *untuned* as it
# comes, and *tuned* once we have trained it further on our queries. Its main part is a network, the *encoder*.
#
# ![A query and a passage each become one vector, and the two are compared](figures/text_embeddings_model.svg)
#
# A *tokenizer* cuts the text into *tokens*, which are words or pieces of words. Some models also need a *prompt*
# before each text, such as "query: ". `text_format` holds both. If you have left `model` unset, and an English
# tokenizer does not fit your texts, this cell changes to a multilingual model.

# %%
from functools import cache
from typing import Any

from transformers import AutoModel, PreTrainedModel

from trainbook.packing import accept_packed, can_pack
from trainbook.pretrained import load_config, load_model
from trainbook.texts import choose_encoder

name = choose_encoder(collection.corpus, settings.model, MULTILINGUAL, may_switch=model is None)
settings = run.settle(model=name)
text_format = retrieval.load_text_format(name, settings.max_length, settings.query_prompt, settings.passage_prompt)
say(f"Its prompts are {text_format.prompts}.")


def load_pretrained() -> PreTrainedModel:
    encoder = load_model(AutoModel, settings.model, load_config(settings.model, settings.dropout))
    if can_pack(encoder.config):
        accept_packed(encoder)  # it then reads texts laid end to end, with no filler to make them equally long
    return encoder


@cache  # loads it once, for the worked examples and the baseline
def untuned() -> PreTrainedModel:
    encoder: Any = load_pretrained()
    return encoder.to(run.device).eval().requires_grad_(False)  # to predict, not to learn


# %% [markdown]
# The encoder gives a vector for each token. *Pooling* makes one of them all: usually their mean, though some
# models take the first token's, which is called `cls`. We then scale that vector to a length of 1. The numbers
# travel in *tensors*, PyTorch's arrays. Our comments give their shapes, where `width` is the count of numbers in
# one vector, such as 384.

# %%
from collections.abc import Sequence

from torch.nn.functional import normalize


def embed(encoder: nn.Module, texts: Sequence[retrieval.Tokens]) -> Tensor:
    by_token = retrieval.token_vectors(encoder, texts)  # for each text, (tokens, width)
    if text_format.pooling == "cls":
        pooled = torch.stack([vectors[0] for vectors in by_token])  # (texts, width)
    else:
        pooled = torch.stack([vectors.mean(dim=0) for vectors in by_token])  # (texts, width)
    return normalize(pooled, dim=1)


# %% [markdown]
# To compare two such vectors, we multiply their numbers in pairs and add up the products. For vectors of length 1
# that is the *cosine similarity*: 1 if they point the same way, and 0 if they are at right angles. One matrix
# product compares every query with every passage.

# %%
query_vectors = embed(untuned(), text_format.tokenize(first_queries, "query"))  # (queries, width)
passage_vectors = embed(untuned(), text_format.tokenize(their_passages, "passage"))  # (passages, width)
similarities = (query_vectors @ passage_vectors.T).cpu()  # (queries, passages)
row_names = [f"query {number + 1}" for number in range(len(first_queries))]
plots.heatmaps({"Cosine similarity, untuned": similarities}, row_names, their_passages, xlabel="passage")

# %% [markdown]
# The rows are the four queries from the table above, so each one's own passage lies on the diagonal. We want that
# to be the highest number in its row.
#
# A search does the same with the whole corpus. The passages' vectors are computed once and kept, so a new query
# costs only one call of the model and one product. `embed_all` is `embed` for many texts, a few at a time.

# %%
embed_all = retrieval.Embedder(text_format, run.precision)
corpus_vectors = embed_all(untuned(), corpus, "passage")  # (passages, width)
by_untuned, _ = retrieval.nearest(embed_all(untuned(), test_texts, "query"), corpus_vectors)
marks["untuned"] = retrieval.marks_of(test_queries, by_untuned)
say(f"The untuned model has an nDCG of {marks['untuned']['ndcg_at_10'].mean():.3f}.")

# %% [markdown]
# ## The contrastive loss
#
# The *loss* is the number that training makes smaller. We treat each row of that matrix as a multiple-choice
# question: which of these passages is this query's? *Softmax* turns the row into probabilities that add up to 1.
# The loss is the *cross-entropy*, minus the logarithm of the right passage's probability. It falls when a query
# moves towards its own passage and away from the others, so it is called *contrastive*.
#
# The wrong choices are the *negatives*. Training takes a *batch* of queries at a time, and the other queries'
# passages serve for free, as *in-batch negatives*. So a larger batch asks harder questions.
#
# Similarities lie close together, and softmax would make them nearly equal probabilities. So we first divide them
# by a small number, the *temperature*.

# %%
at_temperatures = {
    f"Temperature {each}": (similarities / each).softmax(dim=1) for each in (1, settings.temperature)
}
plots.heatmaps(at_temperatures, row_names, their_passages, xlabel="passage")

# %% [markdown]
# At a temperature of 1 every choice gets about a quarter. At ours the nearest passages take nearly everything, so
# the loss is about the few negatives that are real rivals.
#
# ### Hard negatives, and false ones
#
# A passage picked at random is usually easy to rule out, and teaches little. A *hard negative* is a wrong passage
# that looks right. We *mine* some for each query, by searching with the untuned model.
#
# But the passage that looks most right may really be right, with nobody having said so. Training against such a
# *false negative* teaches the opposite of what we want. So we only take passages that score lower than the query's
# own by a `margin`. Negatives that come with your data are used in place of mined ones.


# %%
def mine_negatives() -> dict[str, np.ndarray]:
    vectors = embed_all(untuned(), [query.text for query in train_queries], "query")  # (queries, width)
    limits = []
    for query, vector in zip(train_queries, vectors, strict=True):
        own_similarities = corpus_vectors[list(query.relevant)] @ vector  # (its relevant passages,)
        limits.append(own_similarities.max() - settings.margin)
    depth = pool_size + max(len(query.relevant) for query in train_queries)  # some hits will be positives
    mined, _ = retrieval.nearest(vectors, corpus_vectors, depth, below=np.array(limits))  # (queries, depth)
    return {"mined": mined}


pool_size = settings.hard_negatives + 4  # a few to spare, so that each pass over the data draws others
all_mined = run.fit_once(mine_negatives)["mined"]  # kept with the run, so that a resumed run has the same ones
negatives_of = []
for query, mined in zip(train_queries, all_mined.tolist(), strict=True):
    wrong_ones = [number for number in mined if number >= 0 and number not in query.relevant]  # -1 is none
    negatives_of.append(query.negatives or wrong_ones[:pool_size])

hardest = [corpus[numbers[0]] if numbers else "" for numbers in negatives_of[:4]]
plots.table(pd.DataFrame({"query": first_queries, "positive": their_passages, "hard negative": hardest}), 90)

# %% [markdown]
# ### A batch
#
# A training example is a query with one of its positives. Each time that it is used, it draws its hard negatives
# afresh.

# %%
from trainbook.batches import Batch, Batches, Row

pairs = [(index, positive) for index, query in enumerate(train_queries) for positive in query.relevant]


def with_negatives(pair: tuple[int, int], random: np.random.Generator) -> Row:
    index, positive = pair
    drawn = random.permutation(negatives_of[index])[: settings.hard_negatives]
    return {"query": train_queries[index], "positive": positive, "negatives": drawn.tolist()}


# %% [markdown]
# A batch has false negatives too. Two queries may share a passage, and a query may have a second positive that
# came in with another query. So we list each passage only once, which also saves encoding it twice. And we note
# each query's other positives, to hide them from its softmax.


# %%
def collate(examples: list[Row]) -> Batch:
    candidates = []  # the numbers of the batch's passages
    for example in examples:
        candidates += [example["positive"], *example["negatives"]]
    candidates = list(dict.fromkeys(candidates))  # without repeats
    labels = torch.tensor([candidates.index(example["positive"]) for example in examples])  # (queries,)

    is_hidden = torch.zeros(len(examples), len(candidates), dtype=torch.bool)  # (queries, passages)
    for row, example in enumerate(examples):
        other_positives = example["query"].relevant.keys() - {example["positive"]}
        is_hidden[row] = torch.tensor([number in other_positives for number in candidates])

    queries = text_format.tokenize([example["query"].text for example in examples], "query")
    passages = text_format.tokenize(corpus[candidates], "passage")
    return {"items": queries + passages, "labels": labels, "is_hidden": is_hidden}


# %% [markdown]
# Now we can write the loss, from the vectors of a batch's `items`. The numbers that go into a softmax are called
# *logits*.

# %%
from torch.nn.functional import cross_entropy


def contrastive_loss(vectors: Tensor, batch: Batch) -> Tensor:
    count = len(batch["labels"])
    queries, passages = vectors[:count], vectors[count:]  # (queries, width) and (passages, width)
    logits = queries @ passages.T / settings.temperature  # (queries, passages)
    logits = logits.masked_fill(batch["is_hidden"], -torch.inf)  # which softmax turns into 0
    return cross_entropy(logits, batch["labels"], reduction="sum")


# %% [markdown]
# ## Training
#
# At each *step*, `train` computes the loss on a batch. It finds the *gradient*, which says how the loss would
# change with each of the model's *weights*. Then the *optimizer*, AdamW, moves the weights a little, by an amount
# that the *learning rate* scales. [cnn_fashion_mnist](../image-classification/cnn_fashion_mnist.ipynb) writes this
# loop out.
#
# ### A large batch in little memory
#
# Other lessons save memory by *gradient accumulation*: they cut a batch into parts, and add up the parts'
# gradients. Here that would go wrong, since each query would meet only the negatives in its own part. The same
# holds for sharing a batch among GPUs. `WholeBatchLoss` avoids it by *gradient caching*:
#
# 1. Embed all the texts, a part at a time, keeping only the vectors. That takes little memory.
# 2. Compute the loss on all the vectors together, and its gradient with respect to each *vector*.
# 3. Embed each part again, and pass those gradients back through the encoder to its weights.
#
# The result is the whole batch's gradient, for one extra pass over the texts.

# %%
from trainbook.training import WholeBatchLoss, accumulate_long_batches, train

summed_loss = WholeBatchLoss(embed, contrastive_loss)
batches = Batches(pairs, collate, settings.batch_size, settings.seed, prepare=with_negatives)

first_batches = [batches[step] for step in range(min(batches.steps_per_epoch, 8))]
tokens = sum(len(text) for batch in first_batches for text in batch["items"])
tokens_per_pair = tokens / sum(len(batch["labels"]) for batch in first_batches)
parts = accumulate_long_batches(run, batches, np.full(len(pairs), tokens_per_pair), settings.tokens_at_once)
say(f"A pair brings about {tokens_per_pair:.0f} tokens. To fit the memory, a batch is taken in {parts} part(s).")

# %% [markdown]
# We train the whole encoder but for two parts, which we *freeze*. One is its table of word vectors, so that the
# words in our queries do not drift away from similar ones that we meet later. The other is a layer for
# classifiers, which embeddings never use.


# %%
def build_model() -> PreTrainedModel:
    encoder = load_pretrained()
    for name, weight in encoder.named_parameters():
        if "word_embeddings" in name or name.startswith("pooler"):
            weight.requires_grad = False
    return encoder


# %% [markdown]
# ### Validation
#
# An *epoch* is one pass over the pairs. We score the validation queries before training and after each epoch, and
# keep the best weights. So if tuning does not help, you keep the untuned model.
#
# Each score needs new vectors for the passages, which is slow in a large corpus. There, validation searches a
# *shortlist*: its queries' own passages, their closest rivals, and some others at random.

# %%
validation_texts = [query.text for query in validation_queries]
untuned_ranking, _ = retrieval.nearest(embed_all(untuned(), validation_texts, "query"), corpus_vectors)


def draw_shortlist() -> dict[str, np.ndarray]:
    numbers = retrieval.shortlist(validation_queries, untuned_ranking, len(corpus), settings.validation_passages)
    return {"numbers": numbers}


shortlist = run.fit_once(draw_shortlist)["numbers"]


def validation_ndcg(ranking: np.ndarray) -> float:
    return float(retrieval.marks_of(validation_queries, ranking)["ndcg_at_10"].mean())


def validate(encoder: nn.Module) -> dict[str, float]:
    queries = embed_all(encoder, validation_texts, "query")  # (queries, width)
    passages = embed_all(encoder, corpus[shortlist], "passage")  # (shortlist, width)
    places, _ = retrieval.nearest(queries, passages)  # (queries, 100 places in the shortlist)
    return {"ndcg_at_10": validation_ndcg(shortlist[places])}


# %% [markdown]
# On your own data `epochs` is `auto`: as many as fit into the preset's budget of tokens. That is four at most, and
# with much data it is only a part of one. The learning rate rises for a tenth of the steps, and then falls.

# %%
auto_epochs = min(settings.auto_tokens / (tokens_per_pair * len(pairs)), 4)
if auto_epochs > 1:
    auto_epochs = round(auto_epochs)
schedule = {"lr_scheduler_type": "linear", "warmup_steps": 0.1}
run.record_task(retrieval.Searcher)  # so that trainbook evaluate and trainbook predict work on this run

# %% [markdown]
# You can interrupt the next cell: it saves its progress in a *checkpoint*, and running it again carries on.

# %%
untuned.cache_clear()  # frees that copy of the model
encoder = train(
    run, build_model, batches, summed_loss, validate=validate, validate_first=True, auto_epochs=auto_epochs,
    schedule=schedule,
)  # fmt: skip

# %%
plots.training_curves(run.log())

# %% [markdown]
# ## The result
#
# The model has changed, so the whole corpus needs new vectors. A shortlist flatters the tuned model, since it
# holds the untuned one's mistakes and few of its own. So the two now meet on the whole corpus, still with the
# validation queries, and we keep the winner.

# %%
tuned_vectors = embed_all(encoder, corpus, "passage")
tuned_ranking, _ = retrieval.nearest(embed_all(encoder, validation_texts, "query"), tuned_vectors)
before, after = validation_ndcg(untuned_ranking), validation_ndcg(tuned_ranking)
say(f"On the whole corpus, the validation queries' nDCG went from {before:.3f} to {after:.3f}.")
if after < before and len(shortlist) < len(corpus):
    say("Tuning did not help, so we keep the untuned model.")
    encoder, tuned_vectors = untuned(), corpus_vectors
    run.kept = {"step": 0, "metric": "ndcg_at_10", "score": before}  # for the record in results.json

# %% [markdown]
# Now for the test queries. We also try a *hybrid* search, which merges the tuned model's ranking with BM25's: a
# passage does well if it is high in both.

# %%
by_tuned, _ = retrieval.nearest(embed_all(encoder, test_texts, "query"), tuned_vectors)
marks["tuned"] = retrieval.marks_of(test_queries, by_tuned)
marks["hybrid"] = retrieval.marks_of(test_queries, retrieval.fuse(by_tuned, by_keywords))
scores = {name: retrieval.scores_of(test_queries, each) for name, each in marks.items()}
plots.table(pd.DataFrame({name: each.mean() for name, each in marks.items()}).T)
plots.comparison({name: scores[name] for name in ("bm25", "untuned", "hybrid", "tuned")}, "ndcg_at_10")

gains = {name: retrieval.gain_in_ndcg(test_queries, marks["tuned"], marks[name]) for name in ("untuned", "bm25")}
for name, gain in gains.items():
    say(
        "nDCG gained over {}: {gain:+.3f} (95% interval {gain_low:+.3f} to {gain_high:+.3f}).".format(name, **gain)
    )

# %% [markdown]
# A *95% interval* is the range in which the gain on many more queries like these probably lies. If it includes
# zero, these queries cannot show that tuning helped. A hybrid tends to help where BM25 is nearly as good as
# the model, and to harm where it is far behind.
#
# No test query was trained on, but its passage may have been, as another query's positive. The model may then just
# remember that passage. The queries whose passages are new show better how it will do on documents that you add
# later.

# %%
trained_passages = {positive for _, positive in pairs}
is_new = np.array([trained_passages.isdisjoint(query.relevant) for query in test_queries])
new_queries = [query for query, new in zip(test_queries, is_new, strict=True) if new]
say(f"{(~is_new).sum():,} of the {len(test_queries):,} test queries have a passage that was a training positive.")

on_new = {name: retrieval.scores_of(new_queries, each[is_new]) for name, each in marks.items() if new_queries}
plots.table(
    pd.DataFrame({"nDCG where the passage is new": {name: each["ndcg_at_10"] for name, each in on_new.items()}})
)

# %% [markdown]
# The sample is made so that tuning helps a lot: all its difficulty lies in a dozen words of jargon. Real gains
# are smaller. Here is what `laptop` gives on SciFact, where each query is a scientific claim and the passages are
# 5,183 abstracts of papers. Tuning gains 0.049, but only 0.025 on the queries whose passages are new.
#
# ![The nDCG of BM25 and of the untuned, hybrid and tuned searches](figures/text_embeddings_laptop.png)
#
# ## The queries that gained and lost most
#
# A mean hides that tuning helps some queries and harms others. Read the losers. If what the model now puts first
# is a fair answer, it is your labels that are incomplete.

# %%
compared = pd.DataFrame(
    {
        "query": test_texts,
        "change in nDCG": marks["tuned"]["ndcg_at_10"] - marks["untuned"]["ndcg_at_10"],
        "first, untuned": corpus[by_untuned[:, 0]],
        "first, tuned": corpus[by_tuned[:, 0]],
    }
)
plots.table(compared[compared["change in nDCG"] > 0].nlargest(3, "change in nDCG"), longest_text=80)
plots.table(compared[compared["change in nDCG"] < 0].nsmallest(3, "change in nDCG"), longest_text=80)

# %% [markdown]
# ## Save it, and use it
#
# `finish` saves the model in `model/`, with its pooling and its prompts.

# %%
run.finish(
    encoder,
    text_format,
    metrics=scores["tuned"],
    baseline=scores["untuned"],
    predictions={"test": compared[["query", "first, tuned"]].join(marks["tuned"]).to_dict("records")},
    other_baselines={"bm25": scores["bm25"]},
    hybrid=scores["hybrid"],
    gain=gains,
    queries_with_trained_passages=int((~is_new).sum()),
    other_queries=on_new,
)

# %% [markdown]
# Put your own query here.

# %%
my_query = embed_all(encoder, ["the steering stick has a crack in it"], "query")
numbers, closeness = retrieval.nearest(my_query, tuned_vectors, depth=3)
plots.table(pd.DataFrame({"similarity": closeness[0].tolist(), "passage": corpus[numbers[0]]}))

# %% [markdown]
# The library sentence-transformers loads the saved model, and gives the same vectors. Remember to embed your
# documents again: a tuned query's vector cannot be compared with an untuned passage's.
#
# ```python
# from sentence_transformers import SentenceTransformer
#
# searcher = SentenceTransformer("runs/mine/model")
# searcher.similarity(searcher.encode_query(["a query"]), searcher.encode_document(["a passage", "another"]))
# ```
#
# ## Use your own data
#
# Write a table with a query and a passage that answers it in each row. A few hundred real queries, from your
# search log or your help desk, are enough to start. Give the rest of your documents as `passages`, or the search
# will be easier than your real one. [The task's page](README.md) lists the other layouts.
#
# ```
# query,passage
# the drain plug is stuck,"If the bung will not move, flush it with fresh water."
# ```
#
# ```
# trainbook run text_embeddings -p data pairs.csv -p passages manual.txt -p output_dir runs/mine
# trainbook predict runs/mine queries.txt -p passages manual.txt
# ```
#
# ## Exercises
#
# The figures are from one run of the default preset on one CPU. In an edit, replace the `-` code with the `+`
# code.
#
# **1. Use a temperature of 1.** The probabilities are then nearly equal, whatever the model does. Does it still
# learn?
#
# <details>
# <summary>Answer</summary>
#
# Make this edit, and run the notebook again:
#
# ```diff
# - temperature = None  #
# + temperature = 1  #
# ```
#
# **Result.** Hardly. The nDCG is 0.39, against 0.34 untuned and 0.99 at our temperature. The loss then treats
# every negative alike, and spends its effort on those that were never rivals.
#
# </details>
#
# **2. Do without hard negatives.** The other queries' passages are then the only negatives. How much is lost?
#
# <details>
# <summary>Answer</summary>
#
# Make this edit, and run the notebook again:
#
# ```diff
# - hard_negatives = 1  #
# + hard_negatives = 0  #
# ```
#
# **Result.** Nothing: the nDCG is 1.00. This corpus is so small that a batch already holds a good part of it,
# rivals included. Mining matters in a large corpus, where a batch's passages are seldom on the same topic.
#
# </details>
#
# **3. Forget to embed the corpus again.** Search the untuned model's passage vectors with the tuned model's query
# vectors. What is left of the gain?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# stale, _ = retrieval.nearest(embed_all(encoder, test_texts, "query"), corpus_vectors)
# print(f"{retrieval.marks_of(test_queries, stale)['ndcg_at_10'].mean():.3f}")
# ```
#
# **Result.** The nDCG is 0.88, against 0.99. Much of the gain is left, since here it was mostly the queries'
# vectors that had to move. That makes the mistake easy to miss: nothing fails, and the search is just worse.
#
# </details>
#
# ## Further reading
#
# - [Dense Passage Retrieval](https://arxiv.org/abs/2004.04906), Karpukhin et al.: in-batch and hard negatives.
# - [Scaling Deep Contrastive Learning Batch Size](https://arxiv.org/abs/2101.06983), Gao et al.: gradient caching.
# - [NV-Retriever](https://arxiv.org/abs/2407.15831), Moreira et al.: mining with a margin below the positive.
# - [Text Embeddings by Weakly-Supervised Contrastive Pre-training](https://arxiv.org/abs/2212.03533), Wang et al.:
#   how E5, the `laptop` preset's model, was made.
# - [BEIR](https://arxiv.org/abs/2104.08663), Thakur et al.: a benchmark of search in many fields, where BM25 is
#   hard to beat. Its layout of files has become a common one.
