"""The two Kubeflow SDKs behind one face: each signs in, creates its kind of job, and knows that job's pods."""

import json
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from trainbook.clusters.manifests import Manifest
from trainbook.errors import TrainbookError, first_line
from trainbook.storage.credentials import scrubbed

REQUEST_SECONDS = 60
_UNKNOWN_KIND = ("page not found", "could not find the requested resource")
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Connection(ABC):
    sdk: str  # its module
    extra: str
    product: str
    kind: str
    group_and_version: tuple[str, str]
    container: str
    custom_api: Any
    core_api: Any

    def __init__(self, namespace: str | None) -> None:
        kubeconfig = os.environ.get("KUBECONFIG") or None  # the client itself reads it only on import
        try:
            import_module(self.sdk)
        except ImportError:
            raise TrainbookError(
                f"Sending a {self.kind} needs {self.product}'s SDK: pip install 'trainbook[{self.extra}]'. "
                "--dry-run needs none."
            ) from None
        with explained("Cannot sign in to a cluster", "Point KUBECONFIG at the file that kubectl uses."):
            self.namespace = namespace or _default_namespace(kubeconfig)
            self._sign_in(kubeconfig)

    @property
    def address(self) -> tuple[str, str, str, str]:
        """The first arguments of the custom objects' methods."""
        return *self.group_and_version, self.namespace, f"{self.kind.lower()}s"

    @abstractmethod
    def _sign_in(self, kubeconfig: str | None) -> None: ...

    @abstractmethod
    def create(self, manifest: Manifest) -> None: ...

    @abstractmethod
    def pod_selector(self, job: str, node: int | None = None) -> str: ...

    @abstractmethod
    def nodes_and_arguments(self, manifest: Manifest) -> tuple[int, list[str]]: ...


class Trainer(Connection):
    sdk, extra, product = "kubeflow.trainer", "kubeflow", "Kubeflow Trainer"
    kind, container = "TrainJob", "node"
    group_and_version = ("trainer.kubeflow.org", "v1alpha1")

    def _sign_in(self, kubeconfig: str | None) -> None:
        from kubeflow.trainer import KubernetesBackendConfig, TrainerClient

        # It would print a whole HTTP response where the user may not read the controller's version.
        logging.getLogger("kubeflow.trainer.backends.kubernetes.backend").setLevel(logging.ERROR)
        self._client: Any = TrainerClient(
            KubernetesBackendConfig(namespace=self.namespace, config_file=kubeconfig)
        )
        self.custom_api, self.core_api = self._client.backend.custom_api, self._client.backend.core_api

    def create(self, manifest: Manifest) -> None:
        from kubeflow_trainer_api.models import TrainerV1alpha1TrainJob

        reference = manifest["spec"]["runtimeRef"]
        with explained(f"Cannot use the runtime {reference['name']}", "Choose one with --runtime.", self):
            reference["kind"] = self._client.get_runtime(reference["name"]).kind.value
        # TrainerClient.train takes variables as plain text only, and so cannot refer to a Secret.
        job: Any = TrainerV1alpha1TrainJob.from_dict(manifest)
        self.custom_api.create_namespaced_custom_object(
            *self.address, job.to_dict(), _request_timeout=REQUEST_SECONDS
        )

    def pod_selector(self, job: str, node: int | None = None) -> str:
        pods = f"jobset.sigs.k8s.io/jobset-name={job},jobset.sigs.k8s.io/replicatedjob-name=node"
        return pods if node is None else f"{pods},batch.kubernetes.io/job-completion-index={node}"

    def nodes_and_arguments(self, manifest: Manifest) -> tuple[int, list[str]]:
        return manifest["spec"]["trainer"]["numNodes"], manifest["spec"]["trainer"]["args"]


class TrainingOperator(Connection):
    sdk, extra, product = "kubeflow.training", "pytorchjob", "the Training Operator"
    kind, container = "PyTorchJob", "pytorch"
    group_and_version = ("kubeflow.org", "v1")

    def _sign_in(self, kubeconfig: str | None) -> None:
        from kubeflow.training import TrainingClient

        self._client = TrainingClient(config_file=kubeconfig, namespace=self.namespace)
        self.custom_api, self.core_api = self._client.custom_api, self._client.core_api

    def create(self, manifest: Manifest) -> None:
        job = self._client.api_client.deserialize(
            SimpleNamespace(data=json.dumps(manifest)), "KubeflowOrgV1PyTorchJob"
        )
        self._client.create_job(job=job, namespace=self.namespace)

    def pod_selector(self, job: str, node: int | None = None) -> str:
        labels = {"job-name": job}
        if node is not None:
            labels |= {"replica-type": "worker" if node else "master", "replica-index": str(max(node - 1, 0))}
        return ",".join(f"training.kubeflow.org/{name}={value}" for name, value in labels.items())

    def nodes_and_arguments(self, manifest: Manifest) -> tuple[int, list[str]]:
        roles = manifest["spec"]["pytorchReplicaSpecs"]
        container = roles["Master"]["template"]["spec"]["containers"][0]
        return sum(role["replicas"] for role in roles.values()), container["args"]


CONNECTIONS: dict[str, type[Connection]] = {"kubeflow": Trainer, "pytorchjob": TrainingOperator}


@contextmanager
def explained(failure: str, if_missing: str = "", connection: Connection | None = None) -> Iterator[None]:
    """The SDKs say only "Failed to create". The server's reason is further down their chain of errors."""
    try:
        yield
    except TrainbookError:
        raise
    except Exception as error:
        raise TrainbookError(scrubbed(f"{failure}: {_reason(error, if_missing, connection)}".strip())) from None


def _reason(error: BaseException, if_missing: str, connection: Connection | None) -> str:
    while not hasattr(error, "status") and (cause := error.__cause__ or error.__context__):
        error = cause
    if not hasattr(error, "status"):
        return f"{first_line(error)}. {'Check that kubectl reaches the cluster.' if connection else if_missing}"
    body = getattr(error, "body", None) or getattr(error, "reason", "")
    try:
        message = json.loads(body)["message"]
    except (ValueError, KeyError, TypeError):
        message = body.decode(errors="replace") if isinstance(body, bytes) else str(body)
    if connection and error.status == 404 and any(words in message for words in _UNKNOWN_KIND):
        if_missing = (
            f"This cluster does not know the kind {connection.kind}: install {connection.product}, or change --to."
        )
    fixes = {
        401: "Sign in again.",
        403: "Ask for access, or choose another --namespace.",
        404: if_missing,
        409: "Delete that job, or choose another --name.",
    }
    return f"the server answered {error.status}, {message.strip().rstrip('.')}. {fixes.get(error.status, '')}"


def _default_namespace(kubeconfig: str | None) -> str:
    from kubernetes import config

    if not kubeconfig and _POD_NAMESPACE.exists():
        return _POD_NAMESPACE.read_text().strip()
    return config.list_kube_config_contexts(kubeconfig)[1]["context"].get("namespace", "default")
