"""What the server in forks.py imports, once. It computes nothing, since a fork after threaded work may hang."""

# ruff: noqa: E402, F401
import gc

gc.disable()

import accelerate
import datasets
import evaluate
import IPython.display
import jupytext
import matplotlib.figure
import sklearn.linear_model
from transformers import AutoModel, AutoTokenizer, BertModel, Trainer, pipeline

gc.freeze()
gc.enable()
