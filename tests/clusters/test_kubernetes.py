"""Both kinds of job against a real API server. It has no controller, so the tests play that part."""

import json
import signal
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.clusters import servers
from tests.clusters.controller import Controller
from tests.support.contract import TOY
from tests.support.helpers import contents_of, flags, largest_gap, log_of, results_of, weights_of, write_notebook
from tests.support.launches import Launch, wait_until
from trainbook.cli import main
from trainbook.clusters import JobSpec, Status, attach, describe, submit
from trainbook.errors import TrainbookError

pytestmark = [pytest.mark.slow, pytest.mark.offline]
KINDS = {"kubeflow": "trainjob", "pytorchjob": "pytorchjob"}
either_kind = pytest.mark.parametrize("to", KINDS)
AWKWARD = 'it\'s "$5" $$ $(HOME_OF_POD) `id` café \\n'


def spec(to, name, notebook="bert_yelp", **options):
    return JobSpec(notebook, to=to, name=name, image="image:1", **options)


def condition(kind, message=""):
    facts = {"status": "True", "reason": kind, "message": message, "lastTransitionTime": "2026-01-01T00:00:00Z"}
    return {"conditions": [{"type": kind, **facts}]}


def assert_matches(folder, one_worker, workers, record_property):
    gap = largest_gap(weights_of(folder), weights_of(one_worker))
    record_property("largest_gap", gap)
    assert gap < 1e-5
    assert results_of(folder)["workers"] == workers
    assert results_of(folder)["metrics"] == pytest.approx(results_of(one_worker)["metrics"])
    assert [line["step"] for line in log_of(folder)] == list(range(1, 13))


@either_kind
def test_the_sdk_stores_what_kubectl_makes_of_the_dry_run(to, cluster):
    everything = spec(
        to, "everything", nodes=3, gpus=2, cpu=4, memory="8Gi", volume="claim", namespace="team",
        secrets=["s3:ID,KEY", "HF_TOKEN=hub:token"], env={"NOTE": AWKWARD},
    )  # fmt: skip
    cluster.kubectl("apply", "--validate=strict", "-f", "-", input=describe(everything))
    applied = cluster.get(KINDS[to], "everything")["spec"]
    attach("everything", to=to).delete()
    submit(everything)
    assert cluster.get(KINDS[to], "everything")["spec"] == applied
    assert '"secretKeyRef": {"key": "token", "name": "hub"}' in json.dumps(applied)


@either_kind
def test_an_edited_notebook_and_awkward_text_arrive_unchanged(to, cluster):
    write_notebook("import json, os\nopen('seen.json', 'w').write(json.dumps([name, os.environ['NOTE']]))")
    arguments = ["--to", to, "--name", "awkward", "--image", "image", "--env", f"NOTE={AWKWARD}"]
    assert main(["submit", "mine.ipynb", *arguments, "-p", "name", AWKWARD]) == 0
    Path("mine.ipynb").unlink()
    Controller(cluster.get(KINDS[to], "awkward")).start(0).succeed()
    assert json.loads(Path("seen.json").read_text()) == [AWKWARD, AWKWARD]


def test_a_train_job_on_three_nodes_matches_one_worker_and_publishes(
    cluster, s3, volume, exact, one_worker, monkeypatch, capsys, record_property
):
    arguments = [
        "--to", "kubeflow", "--name", "three", "--nodes", "3", "--image", "image", "--volume", f"claim:{volume}",
        "--secret", "s3:AWS_ACCESS_KEY_ID,AWS_SECRET_ACCESS_KEY", *flags(exact | {"publish": "s3://models/three"}),
    ]  # fmt: skip
    assert main(["submit", "bert_yelp", *arguments]) == 0
    assert "team has no claim claim" in capsys.readouterr().err
    stored = cluster.get("trainjob", "three")
    with monkeypatch.context() as pod:
        pod.delenv("AWS_ACCESS_KEY_ID")
        pod.delenv("AWS_SECRET_ACCESS_KEY")
        nodes = Controller(stored, secrets={"s3": s3}).start_all()
    logs = [node.succeed().output for node in nodes]
    folder = attach("three", to="kubeflow").fetch()
    assert_matches(folder, one_worker, 3, record_property)
    assert "attachment:" in (folder / "report.ipynb").read_text()
    everything = "".join([json.dumps(stored), *logs]).encode() + b"".join(contents_of(folder).values())
    assert not [name for name in s3 if "KEY" in name and s3[name].encode() in everything]


def test_a_pytorch_job_outlasts_a_kill_of_either_node_and_an_eviction(
    cluster, volume, exact_toy, one_toy_worker, record_property
):
    job = submit(spec("pytorchjob", "stormy", TOY, nodes=2, volume=f"claim:{volume}", parameters=exact_toy))
    controller = Controller(cluster.get("pytorchjob", "stormy"))
    first = controller.start(0)
    controller.start(1, fault="pause:step:5:1").kill_when_paused()

    second = controller.start(1, fault="pause:step:4:1")
    second.paused_kernel()  # at step 7
    assert "A node was lost" in first.output and "Resuming from checkpoint-3" in first.output
    second.process.terminate()
    wait_until(lambda: "Stopping" in second.output, 30)
    threading.Timer(1, Path("paused").unlink).start()  # once the signal has reached the kernel
    assert second.wait(60) == 128 + signal.SIGTERM

    second = controller.start(1, fault="pause:step:4:1")
    second.paused_kernel()  # at step 11
    assert "Resuming from checkpoint-7" in first.output
    first.kill_everything()
    wait_until(lambda: "A node was lost" in second.output, 60)  # though its own worker hangs, as under NCCL
    Path("paused").unlink()
    assert "Resuming from checkpoint-9" in controller.start(0).succeed().output
    second.succeed()
    assert_matches(job.fetch("fetched"), one_toy_worker, 2, record_property)

    controller.start(1).succeed()  # restarted after the end, each finishes without the other
    assert "already finished" in controller.start(0).succeed().output


@either_kind
def test_a_refusal_shows_the_servers_reason(to, cluster, monkeypatch):
    submit(spec(to, "taken"))
    with pytest.raises(TrainbookError, match=r'"taken" already exists.*another --name'):
        submit(spec(to, "taken"))
    with pytest.raises(TrainbookError, match='namespaces "absent" not found'):
        submit(spec(to, "lost", namespace="absent"))
    with pytest.raises(TrainbookError, match='"absent" not found'):
        attach("absent", to=to)
    with pytest.raises(TrainbookError, match="publishes nothing"):
        attach("taken", to=to).fetch()
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig("guest")))
    with pytest.raises(TrainbookError, match=r'403.*User "guest" cannot'):
        submit(spec(to, "denied"))


def test_a_missing_runtime_is_named(cluster):
    with pytest.raises(TrainbookError, match=r'"absent" not found.*--runtime'):
        submit(spec("kubeflow", "no-runtime", runtime="absent"))
    assert "no-runtime" not in cluster.kubectl("get", "trainjobs").stdout


def test_a_cluster_without_kubeflow_or_out_of_reach_is_explained(tmp_path, monkeypatch):
    with servers.api_server(tmp_path) as bare:
        monkeypatch.setenv("KUBECONFIG", str(bare.kubeconfig()))
        for to in KINDS:
            with pytest.raises(TrainbookError, match=r"404.*does not know the kind"):
                submit(spec(to, "first"))
    for to in KINDS:
        with pytest.raises(TrainbookError, match=r"Connection refused.*kubectl reaches"):
            submit(spec(to, "first"))


@pytest.fixture
def kubelet(cluster, request):
    """A machine whose pods all have the log that the test puts in this list."""
    lines, name = [], f"machine-{request.node.callspec.id}"

    class Logs(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write("".join(f"{line}\n" for line in lines).encode())

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cluster.folder / "certs/apiserver.crt", cluster.folder / "certs/apiserver.key")
    with HTTPServer(("127.0.0.1", 0), Logs) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cluster.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
        endpoint = {"kubeletEndpoint": {"Port": server.server_port}}
        cluster.set_status(
            "node",
            name,
            {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": endpoint},
        )
        yield name, lines
        server.shutdown()


@either_kind
def test_status_and_logs_follow_a_pod_through_a_restart(to, cluster, kubelet):
    (machine, log), job = kubelet, submit(spec(to, "watched"))
    assert job.status() == Status("pending", "no pod has been created yet")
    container, labels = {
        "kubeflow": ("node", {
            "jobset.sigs.k8s.io/jobset-name": "watched", "jobset.sigs.k8s.io/replicatedjob-name": "node",
            "batch.kubernetes.io/job-completion-index": "0",
        }),
        "pytorchjob": ("pytorch", {
            "training.kubeflow.org/job-name": "watched", "training.kubeflow.org/replica-type": "master",
            "training.kubeflow.org/replica-index": "0",
        }),
    }[to]  # fmt: skip
    pod = {"nodeName": machine, "containers": [{"name": container, "image": "image"}]}
    cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": to, "labels": labels}, "spec": pod})

    def set_state(phase, restarts, state):
        facts = {"name": container, "image": "image", "imageID": "", "ready": False, "restartCount": restarts}
        cluster.set_status("pod", to, {"phase": phase, "containerStatuses": [facts | {"state": state}]})

    set_state("Pending", 0, {"waiting": {"reason": "ImagePullBackOff"}})
    lines = job.logs(follow=True)
    assert next(lines) == f"[pending: {to}: ImagePullBackOff]"
    log[:] = ["step 1"]
    set_state("Running", 0, {"running": {}})
    assert (next(lines), job.status()) == ("step 1", Status("running"))
    log.append("step 2, café")
    assert next(lines) == "step 2, café"
    log[:] = ["Error: the cause"]
    set_state("Running", 1, {"running": {}})
    cluster.set_status(KINDS[to], "watched", condition("Failed", "too many restarts"))
    assert list(lines) == ["Error: the cause"]
    with pytest.raises(TrainbookError, match="failed: too many restarts\nError: the cause"):
        job.wait()

    cluster.set_status(KINDS[to], "watched", condition("Complete" if to == "kubeflow" else "Succeeded"))
    assert job.wait() == Status("succeeded")
    job.delete()
    with pytest.raises(TrainbookError, match="not found"):
        job.status()


def test_the_walk_through_goes_to_a_cluster_when_told_to(cluster, s3, volume, exact):
    common = {name: exact[name] for name in ("model", "max_steps", "batch_size", "max_eval_examples")}
    place = {"to": "kubeflow", "nodes": 1, "image": "image", "volume": f"claim:{volume}", "namespace": "default"}
    walk = Launch("bert_yelp_on_kubeflow", common | place | {"publish": "s3://models/walk", "output_dir": "here"})
    wait_until(lambda: walk.has_ended() or "Submitted" in walk.output, 600)
    (job,) = cluster.get("trainjobs", "--namespace=default")["items"]
    Controller(job).start(0).succeed()
    cluster.set_status("trainjob", job["metadata"]["name"], condition("Complete"), "--namespace=default")
    walk.succeed()
    assert results_of("here")["steps"] == 12 and Path("here/training_report.ipynb").exists()
    assert cluster.get("trainjobs", "--namespace=default")["items"] == []
