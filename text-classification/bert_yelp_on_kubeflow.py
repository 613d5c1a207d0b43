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
# # Send a notebook to Kubeflow
#
# **What you will build.** You will send the notebook [`bert_yelp`](bert_yelp.ipynb), as it is, to three computers
# that train one model together. You will try the job on this machine, read it, submit it, follow its log, fetch
# the model and have it rate two reviews with 1 to 5 stars. **By default no cluster is used**: three processes on
# this machine stand in for the three computers. The jobs have been tested against a real Kubernetes API server,
# but none has run on a real cluster.
#
# **What you should know first.** Read `bert_yelp`, since this lesson is only about where it runs. You need not
# know Kubernetes. The [glossary](../docs/glossary.md) has the terms of training.
#
# **What it costs.** *Accuracy* is the share of unseen reviews whose stars the model gets right, and the
# *baseline* is the best simple method that `bert_yelp` tries. The `laptop` row is that notebook's own result, on
# real reviews, which are much harder than the sample's.
#
# | preset | trains | on 2 CPU cores | test accuracy (95% interval) | best baseline |
# |:--|:--|:--|:--|:--|
# | `sample`, default | 6-layer BERT on 400 model-written reviews | a few minutes | 0.93 (0.87 to 0.96) | 0.90 |
# | `laptop` | 12-layer BERT on 6,085 real reviews | 9 min on one worker | **0.62** (0.59 to 0.65) | 0.59 |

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
# Leave them as they are for a first run. To use your cluster, set `to`, `image` and `volume`, and install the
# cluster's client with `pip install '.[kubeflow]'` in the repository. The sections below explain the terms, and
# [Clusters](../docs/clusters.md) has the steps for a real one. Kubeflow has two generations, and your cluster's
# administrator can tell you which is installed: `to` is `kubeflow` for the newer, Trainer, and `pytorchjob` for
# the older, Training Operator.

# %% tags=["parameters"]
to = "local"  # local for processes on this machine; kubeflow for Trainer v2; pytorchjob for Training Operator v1
notebook = "bert_yelp"  # or the path of your edited copy
nodes = 3  # how many computers train together
gpus = 0  # for each node, with a worker on each; with none, a node has one worker on its CPU
image = None  # one that you have built from trainbook's Dockerfile and pushed
volume = None  # the name of a shared disk's claim, for your data and the checkpoints; it appears at /mnt/trainbook

# A first reading can skip the rest. These describe the job further.
cpu = 2  # cores for each node
memory = "6Gi"  # for each node
namespace = None  # the part of the cluster that you may use; None is the one that kubectl uses
secrets = None  # variables from Secrets, such as ["s3:AWS_ACCESS_KEY_ID,AWS_SECRET_ACCESS_KEY"]
env = None  # variables that are no secret, such as {"AWS_ENDPOINT_URL": "..."}
output_dir = None  # the folder on this machine that the result ends up in; None is a new one under runs/

# These are handed on to the notebook that the job runs. None keeps that notebook's own value.
publish = None  # a URL that the job copies its model, results and report to, such as s3://bucket/name
publish_outputs = None  # True also publishes the predictions and the report's outputs, which quote your data
preset = None  # sample, laptop or full
data = None  # a Hub id, or a path on the volume
model = None  # a Hub id, or a path on the volume
seed = None  # decides the splits, the order of the rows, the new weights and dropout
batch_size = None  # texts per step, over all the nodes together
learning_rate = None  # the peak rate of the pretrained weights
epochs = None  # a number, or auto
max_steps = None  # replaces epochs
save_steps = None  # steps between checkpoints, and so the most that a killed pod can lose
dropout = None  # 0 turns it off
max_eval_examples = None  # a seeded subset of the validation and test rows, or all
training_args = None  # a dict for transformers.TrainingArguments

# %% [markdown]
# ## How three computers train one model
#
# A *cluster* is a group of computers, called *nodes*. *Kubernetes* is the program that shares them out. You give
# it a description of some work, a *job*, and it starts a *pod*, a running copy of your program, on each node that
# the job needs. *Kubeflow* adds a kind of job whose pods can find each other, as training requires.
#
# Recall how a model trains. Its *weights* are adjustable numbers. Each *step* takes a *batch* of examples, and
# measures how wrong the model is on them, the *loss*. The *gradient* says how the loss would change with each
# weight, and the *update* moves every weight a little the way that lowers it.
#
# To share that work out, we use *data parallelism*. Each training process, or *worker*, holds a copy of the model
# and takes a part of every batch. A node has one worker for each of its GPUs, or one if it has none. Each worker
# computes the gradient of its own part. The workers then add up their gradients, an operation called
# *all-reduce*, and each makes the same update.
#
# ![A job starts three nodes, which add their gradients and save one model](figures/bert_yelp_on_kubeflow_job.svg)
#
# This gives the update that one worker would make, because the gradient of a sum is the sum of the gradients.
# Here is a model with one weight, `guess = weight * input`, and a batch of seven examples.

# %%
import torch

inputs = torch.arange(1.0, 8.0)  # (7,): the numbers 1 to 7
targets = 2 * inputs  # so the right weight is 2


def gradient_of(rows: list[int]) -> float:
    weight = torch.tensor(1.0, requires_grad=True)  # we will ask for this number's gradient
    errors = weight * inputs[rows] - targets[rows]  # (rows,)
    summed_loss = (errors**2).sum()
    (gradient,) = torch.autograd.grad(summed_loss, weight)  # the slope of the loss
    return gradient.item()


shares = [[0, 1, 2], [3, 4], [5, 6]]  # the rows of each worker
gradients = [gradient_of(rows) for rows in shares]
print("The three workers' gradients:", gradients)
print("Their sum, divided by the batch's size:", sum(gradients) / 7)
print("One worker with the whole batch:       ", gradient_of([0, 1, 2, 3, 4, 5, 6]) / 7)

# %% [markdown]
# The gradients are negative, which says that raising the weight from 1 would lower the loss. We divide by the
# batch's size to get the mean for one example, so that a larger batch does not make a larger update. The last two
# lines agree. That is why every notebook here writes its loss as a sum, and why the number of nodes changes the
# time that a training takes and not its recipe.

# %%
import json
import shutil
import tempfile
from dataclasses import replace

import pandas as pd
from transformers import pipeline

from trainbook import clusters, plots
from trainbook.errors import TrainbookError
from trainbook.progress import quiet_libraries, say
from trainbook.settings import common_parameters

quiet_libraries()

# %% [markdown]
# ## Describe the job
#
# A `JobSpec` says which notebook to run, with which parameters, on how much hardware. Making one checks it.
# That matters, because Kubernetes accepts many jobs that can never run, such as one with -1 nodes.
#
# A pod starts from an *image*, a packaged file system that holds Python and the libraries. You build it once,
# with [two commands](../docs/clusters.md#the-image). Whatever a pod writes to its own disk vanishes when it ends.
# To keep the model, give the job a *volume*, a disk that outlives the pods, or a URL to `publish` to. You ask
# Kubernetes for a volume with a *claim*, and one that is *ReadWriteMany* can be written by several nodes at once.

# %%
handed_on = common_parameters(globals())  # those of the last group that you have set
if to != "local":
    handed_on.pop("output_dir", None)  # a cluster's job writes to its volume
    if not (volume or publish):
        raise TrainbookError("The model would vanish with the pods. Set volume or publish, or better both.")

spec = clusters.JobSpec(
    notebook, to=to, parameters=handed_on, nodes=nodes, gpus=gpus, cpu=cpu, memory=memory,
    image=image, namespace=namespace, volume=volume, secrets=secrets or [], env=env or {},
)  # fmt: skip
say("No cluster is used: processes on this machine stand in for the pods." if to == "local" else f"Using {to}.")

# %% [markdown]
# This is what a cluster needs for it. All the nodes train together, so all must fit at the same time.

# %%
needs = {
    "installed": "Training Operator 1.7 or later" if to == "pytorchjob" else "Kubeflow Trainer 2.3",
    "pods": f"{nodes}, each with {cpu} cores, {memory} of memory and {gpus or 'no'} GPUs",
    "workers": f"{nodes * spec.workers_per_node}, which share each batch",
    "image": image or "not set: build and push one, and set image",
    "to resume after a restart": f"the claim {volume}" if volume else "not set: a ReadWriteMany claim, in volume",
    "to return the model": publish or "not set: a URL in publish, unless the volume is mounted here too",
}
plots.table(pd.DataFrame({"the cluster needs": needs}))

# %% [markdown]
# ## Try it here first
#
# On a cluster you may wait in a queue for an hour, only to find a typing error. So first take two training steps
# on this machine, with two workers and the bundled reviews. That catches a broken cell. It also catches a cell
# that only works with one worker, such as one that reads a file which only the first worker writes.

# %%
with tempfile.TemporaryDirectory() as scratch:
    two_steps = {"max_steps": 2, "max_eval_examples": 10, "output_dir": scratch}
    trial = clusters.submit(clusters.JobSpec(notebook, to="local", workers=2, parameters=two_steps))
    say(f"Two steps on two workers: {trial.wait()}.")

# %% [markdown]
# ## Read the job
#
# Kubeflow gets the job as a YAML document, called a *manifest*. Here it is, with long lines cut short. You need
# not follow every line, but look for three things:
#
# - **`args`** holds the number of workers on each node, the parameters, and then the whole notebook, compressed.
#   The image holds only libraries, so an edit needs no new image.
# - **`numNodes`** is how many pods run that same command. Kubeflow tells each its number and the first one's
#   address, in environment variables that PyTorch reads.
# - **No password** is in it, since anyone who can list jobs can read it. Kubernetes keeps passwords in objects
#   called *Secrets*, and `secrets` adds only the name of one.
#
# The rest, under `runtimePatches`, gives each pod the volume, some shared memory, and time to save before it is
# stopped.

# %%
example = replace(spec, to="kubeflow", parameters={}, image=image or "your-image", volume=volume or "your-claim")
for line in clusters.describe(example if to == "local" else spec).splitlines():
    print(line if len(line) <= 100 else line[:99] + "…")

# %% [markdown]
# ## Submit it, and follow it
#
# Every worker runs the whole notebook and takes its share of each batch. The first one reports for all of
# them, so its log is the one to read. On a cluster the job goes on if you close this notebook, and
# `clusters.attach(name, to=to)` finds it again.

# %%
job = clusters.submit(spec)
say(f"Submitted {job.name}.")

# %% [markdown]
# Kubernetes may stop a pod at any time, for example to make room for another job. The other pods then wait until
# it is started again, and all go on from the last *checkpoint*, a saved state of the training, on the volume.
#
# The next cell prints the log, which is `bert_yelp`'s own output, and that lesson explains its lines. Here only
# two things matter: it says that it is training on 3 workers, and its steps count up to the end. `wait` then
# raises an error if the job failed, so nothing below runs on half a result.

# %%
for line in job.logs(follow=True):
    say(line)
say(f"{job.name} {job.wait()}.")

# %% [markdown]
# ## Fetch the model
#
# `fetch` copies the model, the results and the report from `publish`, or from the volume if this machine can see
# it too, and checks every file's checksum. Local processes have written to this machine already. A published
# report has no outputs unless you set `publish_outputs`, because they quote your data.

# %%
folder = job.fetch(output_dir)
shutil.copyfile(folder / "report.ipynb", folder / "training_report.ipynb")  # a copy under a name of its own
results = json.loads((folder / "results.json").read_text())
say(f"{results['workers']} workers took {results['steps']} steps.")
plots.table(pd.DataFrame({"fine-tuned": results["metrics"], "baseline": results["baseline"]}).T)

# %% [markdown]
# The table has the scores on the test reviews, which `bert_yelp` explains. There is one loss curve and not three,
# because each step's loss is that of the whole batch. It differs from the curve of a run on a single worker only
# through rounding and *dropout*, the random noise that each worker adds in training. The ring on the right marks
# the step that scored best on validation, whose weights are the ones that were saved.

# %%
plots.training_curves(pd.read_json(folder / "log.jsonl", lines=True))

# %% [markdown]
# ## Rate two reviews
#
# What came back is an ordinary `transformers` model, with no trace of the cluster in it.

# %%
new_reviews = [
    "Every dish was a delight, and the staff treated us like old friends. The best meal we have had all year!",
    "Filthy tables, rude service and a burger still frozen in the middle. I will never set foot here again.",
]
rate = pipeline("text-classification", model=str(folder / "model"), device="cpu")
plots.table(pd.DataFrame(rate(new_reviews, truncation=True)).assign(text=new_reviews))

# %% [markdown]
# ## Clean up
#
# An ended job stays on the cluster, with its pods and their logs, until you delete it. Its folder on the volume
# and what it published are yours to keep.

# %%
job.delete()

# %% [markdown]
# ## From a terminal
#
# The same job is one command, for any notebook. Add `--dry-run` to see its manifest without submitting it. To send
# a notebook that you have edited, give its path in place of the name.
#
# ```
# trainbook submit bert_yelp --to kubeflow --nodes 3 --image IMAGE --volume CLAIM -p preset laptop
# ```
#
# ## Exercises

# %% [markdown]
# **1. Means in place of sums.** Let each worker take the mean of its own rows' gradients, and then average the
# three means. Is that still the gradient of the whole batch?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# means = [gradient_of(rows) / len(rows) for rows in shares]
# print(sum(means) / 3)
# ```
#
# **Result.** No: it gives -45.1, and the whole batch's is -40.0. A row in a share of two counts for more than a
# row in a share of three, so the result would depend on how the batch was shared out. Sums have no such fault.
#
# </details>

# %% [markdown]
# **2. Eight GPUs.** Describe a job for two nodes with four GPUs each. How many workers does it have, and how many
# reviews does each take of a batch of 32?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# large = clusters.JobSpec("bert_yelp", to="kubeflow", nodes=2, gpus=4, image="your-image")
# worker_count = large.nodes * large.workers_per_node
# print(worker_count, 32 / worker_count)
# ```
#
# **Result.** It has 8 workers, and each takes 4 reviews. The batch is still 32, because `batch_size` counts all
# the workers' rows together. With so few rows each, the GPUs would spend much of their time adding up gradients.
#
# </details>

# %% [markdown]
# **3. A password in the job.** Try to pass a token for the Hugging Face Hub in `env`. What happens, and what
# should you do instead?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# try:
#     clusters.describe(replace(example, env={"HF_TOKEN": "not-a-real-token"}))
# except TrainbookError as error:
#     print(error)
# print(clusters.describe(replace(example, secrets=["hub:HF_TOKEN"])).count("secretKeyRef"))
# ```
#
# **Result.** The job is refused with "env sets HF_TOKEN", because anyone who may read the job could read the
# token. Store the token in a Secret, here one named `hub`, and name that in `secrets`. The manifest then holds
# one reference to it, a `secretKeyRef`, and not the token.
#
# </details>

# %% [markdown]
# ## Further reading
#
# - [PyTorch Distributed](https://arxiv.org/abs/2006.15704), by Li et al., describes how PyTorch adds up the
#   workers' gradients while it is still computing them.
# - [Accurate, Large Minibatch SGD](https://arxiv.org/abs/1706.02677), by Goyal et al., shows how to change the
#   learning rate if you use more workers for a larger batch.
# - [Clusters](../docs/clusters.md), in the manual, covers the image, volumes, credentials and restarts.
