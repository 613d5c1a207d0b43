"""One container of a trial, on the Core API's own masterless mode. This stands in for the master alone.

Arguments: the folder that all containers share, this one's rank, their count, and the checkpoint to resume from.
Reports go to `reports.jsonl` there, and a file named `preempt` preempts the trial.
"""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import determined
import yaml

from trainbook.clusters import experiment, trial

shared, rank, count, latest = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
info = determined.ClusterInfo(
    "http://127.0.0.1:1", "cluster", "agent", [0], "task", "allocation", "", "TRIAL",
    latest_checkpoint=latest or None,
    trial_info=SimpleNamespace(hparams=experiment.parameters_in(yaml.safe_load(Path("const.yaml").read_text()))),
    rendezvous_info=determined.RendezvousInfo(["127.0.0.1"] * count, rank, [1] * count),
)  # fmt: skip


def record(**report):
    with (shared / "reports.jsonl").open("a") as file:
        file.write(json.dumps(report) + "\n")


ports = dict(zip(["pub_port", "pull_port"], map(int, os.environ["PORTS"].split()), strict=True))
containers = determined.core.DistributedContext(
    rank=rank,
    size=count,
    local_rank=0,
    local_size=1,
    cross_rank=rank,
    cross_size=count,
    chief_ip="127.0.0.1",
    **ports,
)
with determined.core.init(distributed=containers, checkpoint_storage=str(shared / "storage")) as core:
    core.train._report_trial_metrics = lambda group, step, metrics, *_: record(
        group=group, step=step, metrics=metrics
    )
    core.checkpoint._report_checkpoint = lambda name, files, facts: record(
        group="checkpoint", step=facts["steps_completed"], name=name
    )
    core.preempt.should_preempt = (shared / "preempt").exists
    sys.exit(trial.run_trial(core, trial.assignment_from(info)))
