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
# When one machine is not enough, you should not have to rewrite your notebook as a function. Here you send
# [`bert_yelp`](bert_yelp.ipynb), as it is, to three nodes. You will try it on this machine, read the job,
# submit it, follow it, fetch the model and rate two reviews with it.
#
# **By default no cluster is used**: three processes on this machine stand in for the pods, and run the command
# that the pods would. Set `to` to send the same job to your cluster.
#
# | preset | trains | on 2 CPU cores | test accuracy (95% interval) | best baseline |
# |:--|:--|:--|:--|:--|
# | `sample`, default | 6-layer BERT on 400 model-written reviews | a few minutes | 0.93 (0.87 to 0.96) | 0.90 |
# | `laptop` | 12-layer BERT on 6,085 real reviews | 16 min on one worker | **0.62** (0.59 to 0.65) | 0.59 |
#
# The `laptop` row and this figure are `bert_yelp`'s own, since nodes share out its batches and leave its recipe
# alone. The jobs have been tested against a real Kubernetes API server, but none has run on a real cluster.
#
# ![Confusion matrices of BERT and of the frozen encoder on real reviews](figures/bert_yelp_laptop.png)

# %% [markdown]
# ## Parameters
#
# The first group describes the job. The second is handed on to the notebook that it runs, where `None` means
# that notebook's own value.

# %% tags=["parameters"]
to = "local"  # local for processes on this machine; kubeflow for Trainer v2; pytorchjob for Training Operator v1
notebook = "bert_yelp"  # or the path of your edited copy
nodes = 3  # pods
gpus = 0  # for each node, with a worker on each; with none, a node has one worker on its CPU
cpu = 2  # cores for each node
memory = "6Gi"  # for each node
image = None  # one that you have built from trainbook's Dockerfile and pushed
namespace = None  # None is that of kubectl's context
volume = None  # a ReadWriteMany claim, for your data and the checkpoints; it is mounted at /mnt/trainbook
secrets = None  # variables from Secrets, such as ["s3:AWS_ACCESS_KEY_ID,AWS_SECRET_ACCESS_KEY"]
env = None  # variables that are no secret, such as {"AWS_ENDPOINT_URL": "..."}
output_dir = None  # the folder on this machine that the result ends up in; None is a new one under runs/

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
# ## Setting up
#
# A cluster needs its client: `pip install '.[kubeflow]'` in the repository. Local processes need only `trainbook`.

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

# %%
handed_on = common_parameters(globals())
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
# On a cluster, a slip costs a wait in the queue. Here it costs a minute. So take two steps on two workers, with
# the bundled reviews. That catches a broken cell, and also a cell that only works alone, such as one that reads
# a file which only the first worker writes.

# %%
with tempfile.TemporaryDirectory() as scratch:
    two_steps = {"max_steps": 2, "max_eval_examples": 10, "output_dir": scratch}
    trial = clusters.submit(clusters.JobSpec(notebook, to="local", workers=2, parameters=two_steps))
    say(f"Two steps on two workers: {trial.wait()}.")

# %% [markdown]
# ## Read the job
#
# This is the object that Kubeflow gets, with long lines cut short. Look for three things:
#
# - **`args`** holds the parameters and then the whole notebook, compressed. The image holds only libraries, so
#   an edit needs no new image.
# - **`numNodes`** is how many pods run that same command. Kubeflow tells each its number and the first one's
#   address, in variables that PyTorch's `torchrun` reads.
# - **No password** is in it, since anyone who can list jobs can read it. `secrets` adds only the name of a Secret.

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
# If a pod is evicted or killed now, the others wait. Kubernetes starts it again, and they all go on from the
# last checkpoint on the volume. `wait` raises an error if the job failed, so nothing below runs on half a result.

# %%
for line in job.logs(follow=True):
    say(line)
say(f"{job.name} {job.wait()}.")

# %% [markdown]
# ## Fetch the model
#
# `fetch` copies the model, the results and the report from `publish`, or from the volume where that is mounted
# here, and checks every file's checksum. Local processes have written to this machine already. A published report
# has no outputs unless you set `publish_outputs`, because they quote your data.

# %%
folder = job.fetch(output_dir)
shutil.copyfile(folder / "report.ipynb", folder / "training_report.ipynb")  # this notebook's may take its place
results = json.loads((folder / "results.json").read_text())
say(f"{results['workers']} workers took {results['steps']} steps.")
plots.table(pd.DataFrame({"fine-tuned": results["metrics"], "baseline": results["baseline"]}).T)

# %% [markdown]
# There is one curve and not three, because each step's loss is that of the whole batch. With dropout off, it is
# the curve that one worker would have drawn.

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
# ## Make it yours
#
# **From a terminal**, the same job is one command, for any notebook. Add `--dry-run` to see its YAML.
#
# ```
# trainbook submit bert_yelp --to kubeflow --nodes 3 --image IMAGE --volume CLAIM -p preset laptop
# ```
#
# **Things to try.**
#
# 1. Run `trainbook copy bert_yelp mine`, edit the loss, and set `notebook` to `mine/bert_yelp.ipynb`.
# 2. Set `publish` to a folder, and look at what arrives there.
# 3. On a cluster, delete one pod during training, and watch the log resume from a checkpoint.
