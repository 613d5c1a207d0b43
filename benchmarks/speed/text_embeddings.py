"""Pairs a second in `text_embeddings`' training, beside sentence-transformers' own trainer on the same batches."""

import os
import tempfile
from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from datasets import Dataset

from benchmarks.notebook_cells import run_until_training
from benchmarks.speed.rounds import Entrants, race
from benchmarks.speed.stock import trainer_options
from benchmarks.speed.timing import OwnTraining, time_steps
from benchmarks.untrained_models import encoder_config, save_encoder
from trainbook.batches import Batches
from trainbook.retrieval import read_collection
from trainbook.workers.hardware import reuse_freed_memory

# The presets' models: vocabulary, width, layers and heads. The first is only for a rehearsal.
SHAPES = {"sample": (1000, 64, 2, 2), "laptop": (30522, 384, 12, 12), "full": (30522, 768, 12, 12)}


@dataclass
class LibraryTraining:
    """One pass over `rows`, in their order. With a `mini_batch_size`, the loss caches its gradients."""

    run_options: dict[str, Any]
    source: str
    max_length: int
    precision: str
    rows: list[dict[str, str]]
    tuned: bool = False
    mini_batch_size: int | None = None

    def __call__(self, seed: int, brief: bool = False) -> float:
        """Pairs a second. `brief` takes the first batch."""
        import sentence_transformers as library  # only here, since the other benchmarks run without it
        from sentence_transformers.sentence_transformer import losses

        size = self.run_options["per_device_train_batch_size"]
        rows = self.rows[:size] if brief else self.rows
        no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}  # as in the notebook
        device = "cpu" if self.run_options["use_cpu"] else None
        model: Any = library.SentenceTransformer(self.source, device=device, config_kwargs=no_dropout)
        model.max_seq_length = self.max_length
        if self.tuned:
            reuse_freed_memory(at_most=None)
            model[0].auto_model.get_input_embeddings().requires_grad_(False)
        loss: Any = losses.MultipleNegativesRankingLoss(model)
        if self.mini_batch_size:
            loss = losses.CachedMultipleNegativesRankingLoss(model, mini_batch_size=self.mini_batch_size)
        with tempfile.TemporaryDirectory() as folder:
            arguments = library.SentenceTransformerTrainingArguments(
                folder,
                num_train_epochs=1,
                batch_sampler=_in_order,
                optim="adamw_torch_fused",
                bf16=self.precision == "bf16",
                fp16=self.precision == "fp16",
                seed=seed,
                save_strategy="no",
                disable_tqdm=True,
                report_to="none",
                **self.run_options,
            )
            with_lead_in = Dataset.from_list(rows[:size] + rows)
            trainer = library.SentenceTransformerTrainer(model, arguments, with_lead_in, loss=loss)
            return len(rows) / time_steps(trainer.train, len(rows) // size)


def _in_order(rows: Dataset, batch_size: int, **options: Any) -> Any:
    from sentence_transformers.base.sampler import DefaultBatchSampler

    return DefaultBatchSampler(range(len(rows)), batch_size=batch_size, drop_last=False)


def entrants(arguments: Namespace, scratch: Path) -> Entrants:
    mirror = os.environ.get("TRAINBOOK_MIRROR")
    data = str(Path(mirror, "files", "scifact")) if mirror else "sample:dinghy"
    # Only the passages of some queries, since the notebook embeds its whole corpus before it trains. In so small a
    # corpus more passages recur within a batch, which would flatter us, so each pair gets a negative of its own.
    collection = read_collection(data, seed=0, max_train_examples=80 if arguments.preset != "full" else "all")
    texts = collection.corpus["text"]
    pairs = [
        {"query": query.text, "passage": texts[min(query.relevant)], "negative": texts[number % len(texts)]}
        for number, query in enumerate(collection.splits["train"])
    ]
    Dataset.from_list(pairs).to_parquet(scratch / "pairs.parquet")
    parameters = {"preset": arguments.preset, "data": str(scratch / "pairs.parquet")}
    parameters |= {"training_args": arguments.training_args, "output_dir": scratch / "run"}
    if arguments.offline:
        config = encoder_config("bert", *SHAPES[arguments.preset])
        parameters["model"] = save_encoder(scratch / "model", config, [" ".join(pair.values()) for pair in pairs])
    notebook = run_until_training("text_embeddings", parameters)
    run, settings, prompts = notebook["run"], notebook["settings"], notebook["text_format"].prompts
    notebook["untuned"].cache_clear()
    notebook["settings"] = settings.model_copy(update={"training_args": run.options})  # with its accumulation
    print(f"{data}, {notebook['tokens_per_pair']:.0f} tokens a pair, {run.precision}; pairs a second:")

    # Both sides take this one batch at every step.
    steps, size = 2 if run.device.type == "cpu" else 20, settings.batch_size
    drawn = [row for row in notebook["batches"].prepared(0, notebook["batches"].indices(0)) if row["negatives"]]
    rows = [
        {
            "query": prompts["query"] + row["query"].text,
            "positive": prompts["passage"] + notebook["corpus"][row["positive"]],
            "negative": prompts["passage"] + notebook["corpus"][row["negatives"][0]],
        }
        for row in drawn * steps
    ]
    own = OwnTraining(notebook, lambda seed: Batches(drawn, notebook["collate"], size, seed), steps, len(rows))
    options = trainer_options(run, notebook["schedule"]) | {"per_device_train_batch_size": len(drawn)}
    common = LibraryTraining(options, settings.model, settings.max_length, run.precision, rows)
    tuned = replace(common, tuned=True)
    return Entrants(own, common, {"the whole batch": tuned, "cached gradients": replace(tuned, mini_batch_size=8)})


def measure(arguments: Namespace, scratch: Path) -> dict[str, float]:
    return race(*entrants(arguments, scratch), arguments.repeats)
