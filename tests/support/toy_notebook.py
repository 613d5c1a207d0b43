# %% [markdown]
# # A toy task
#
# It has what the engine must get right, and nothing else that takes time: dropout, rows with unequal numbers of
# targets, and either a last batch of 2 rows or a state that is carried from step to step.

# %% tags=["parameters"]
recurrent = False
output_dir = None
publish = None
seed = 0
batch_size = 7
learning_rate = 0.01
max_steps = 12
save_steps = 3
dropout = 0.1
training_args = None

# %%
# ruff: noqa: E402
import torch
from torch import nn

from trainbook.batches import Batches
from trainbook.inference import map_batches
from trainbook.run import Run
from trainbook.settings import Settings
from trainbook.training import train


class ToySettings(Settings):
    recurrent: bool


PRESETS = {"data": ("toy",) * 3, "model": ("toy",) * 3, "epochs": (1,) * 3}
settings = ToySettings.from_notebook(globals(), PRESETS)
run = Run("toy", settings)

# %%
ids = torch.randint(20, (35, 8), generator=torch.Generator().manual_seed(0))
labels = (ids % 2).masked_fill(torch.arange(8) >= torch.arange(35)[:, None] % 9, -100)
rows = list(zip(ids, labels, strict=True))
training, held_out = rows[: 28 if settings.recurrent else 30], rows[30:]
run.record_data("toy", {"train": len(training)}, fingerprint="toy")


def collate(rows):
    return dict(zip(["ids", "labels"], map(torch.stack, zip(*rows, strict=True)), strict=True))


batches = Batches(training, collate, settings.batch_size, settings.seed)


# %%
class Tagger(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.arguments = {"dropout": dropout}
        self.embed, self.dropout = nn.Embedding(20, 8), nn.Dropout(dropout)
        self.body, self.head = nn.GRU(8, 8, batch_first=True), nn.Linear(8, 2)

    def forward(self, ids, state=None):
        features, state = self.body(self.dropout(self.embed(ids)), None if state is None else state[None])
        return self.head(features), state[0]


def build_model():
    return Tagger(settings.dropout)


def summed_loss(tagger, batch):
    logits, state = tagger(batch["ids"], batch.get("state"))
    loss = nn.functional.cross_entropy(logits.flatten(0, 1).float(), batch["labels"].flatten(), reduction="sum")
    return (loss, state) if settings.recurrent else loss


def count_right(tagger, batch):
    return (tagger(batch["ids"])[0].argmax(2) == batch["ids"] % 2).sum().item()


def validate(tagger):
    return {"accuracy": sum(map_batches(tagger, held_out, collate, 4, count_right)) / (8 * len(held_out))}


# %%
tagger = train(run, build_model, batches, summed_loss, steps=settings.max_steps, validate=validate)

# %%
run.finish(tagger, None, metrics=validate(tagger), baseline={"accuracy": 0.5})
