"""The plumbing of `t0_multitask`. Nothing that the other notebooks share imports it."""

from trainbook.t0.batches import MixtureBatches, survey_batches
from trainbook.t0.mixture import Mixture, read_mixture
from trainbook.t0.published import published_tasks
from trainbook.t0.scores import headline_scores, held_out_scores
from trainbook.t0.settings import MixtureSettings, load_t5_config
from trainbook.t0.task import PromptFollower
from trainbook.t0.tasks import Task
from trainbook.t0.templates import Prompt, Template

__all__ = [
    "Mixture",
    "MixtureBatches",
    "MixtureSettings",
    "Prompt",
    "PromptFollower",
    "Task",
    "Template",
    "headline_scores",
    "held_out_scores",
    "load_t5_config",
    "published_tasks",
    "read_mixture",
    "survey_batches",
]
