"""A TrainJob or a PyTorchJob on a cluster, and what its pods have to say."""

import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from trainbook.clusters.connections import REQUEST_SECONDS, Connection, explained
from trainbook.clusters.jobs import Job, Status
from trainbook.clusters.manifests import Manifest
from trainbook.clusters.order import Order
from trainbook.errors import TrainbookError

_TIMEOUT = {"_request_timeout": REQUEST_SECONDS}


class KubernetesJob(Job):
    def __init__(self, connection: Connection, name: str, manifest: Manifest | None = None) -> None:
        """Without a `manifest`, the job is read from the cluster."""
        self._connection, self.name, self.namespace = connection, name, connection.namespace
        try:
            nodes, arguments = connection.nodes_and_arguments(manifest or self._read())
        except KeyError:
            raise TrainbookError(f"{name} was not submitted by trainbook. Follow it with kubectl.") from None
        super().__init__(name, nodes, Order.from_arguments(arguments))

    def status(self) -> Status:
        conditions = self._read().get("status", {}).get("conditions") or []
        holding = {each["type"]: each.get("message", "") for each in conditions if each["status"] == "True"}
        if "Failed" in holding:
            return Status("failed", holding["Failed"])
        if holding.keys() & {"Complete", "Succeeded"}:
            return Status("succeeded")
        if "Suspended" in holding:
            return Status("pending", holding["Suspended"] or "suspended")
        pods = self._pods()
        obstacles = [f"{pod.metadata.name}: {reason}" for pod in pods if (reason := _obstacle(pod))]
        if obstacles or not pods:
            return Status("pending", obstacles[0] if obstacles else "no pod has been created yet")
        return Status("running")

    def delete(self) -> None:
        with self._explained("delete"):
            self._connection.custom_api.delete_namespaced_custom_object(
                *self._connection.address, self.name, **_TIMEOUT
            )

    def directions(self) -> str:
        """How to go on from a terminal."""
        kind, kubectl = self._connection.kind, f"kubectl -n {self.namespace}"
        lines = [
            f"Created {kind} {self.name} in {self.namespace}. Its run folder is {self._order.folder}",
            f"Status: {kubectl} get {kind.lower()} {self.name}",
            f"Log:    {kubectl} logs -f --tail=-1 -l {self._connection.pod_selector(self.name, 0)}",
            f"Delete: {kubectl} delete {kind.lower()} {self.name}",
        ]
        if url := self._order.publish:
            lines.insert(3, f"Fetch:  trainbook fetch {shlex.quote(url)} runs/{self.name}")
        return "\n".join(lines)

    def _new_lines(self, node: int, follow: bool, seen: dict[object, int]) -> Iterator[str]:
        from urllib3.exceptions import ProtocolError

        pod = max(self._pods(node), key=lambda pod: pod.metadata.creation_timestamp, default=None)
        container = pod and _own_container(pod, self._connection.container)
        if not pod or not container or (container.state.waiting and not container.restart_count):
            return
        attempt = (pod.metadata.uid, container.restart_count)
        with self._explained("read the log of"), suppress(ProtocolError):  # a proxy may cut a quiet stream
            stream = self._connection.core_api.read_namespaced_pod_log(
                pod.metadata.name, self.namespace, container=container.name, follow=follow, _preload_content=False
            )
            with stream:
                for line in islice(stream, seen.setdefault(attempt, 0), None):
                    seen[attempt] += 1
                    yield line.decode(errors="replace").rstrip()

    def _source(self) -> str:
        folder = Path(self._order.folder)
        if not self._order.publish and not (folder.is_absolute() and folder.exists()):
            raise TrainbookError(
                f"{self.name} publishes nothing, and its folder {folder} is not visible here. Fetch it where the "
                f"volume is mounted, or submit the job again with the same output_dir and with publish: "
                "a finished run is not trained again."
            )
        return super()._source()

    def _read(self) -> Manifest:
        with self._explained("read"):
            api, address = self._connection.custom_api, self._connection.address
            return api.get_namespaced_custom_object(*address, self.name, **_TIMEOUT)

    def _pods(self, node: int | None = None) -> list[Any]:
        selector = self._connection.pod_selector(self.name, node)
        with self._explained("list the pods of"):
            return self._connection.core_api.list_namespaced_pod(
                self.namespace, label_selector=selector, **_TIMEOUT
            ).items

    def _explained(self, action: str) -> AbstractContextManager[None]:
        failure = f"Cannot {action} {self._connection.kind} {self.name} in {self.namespace}"
        return explained(failure, "Check the name and the namespace.", self._connection)


def volume_warnings(connection: Connection, claim: str, nodes: int) -> list[str]:
    """A job with the wrong claim is accepted, and its pods then wait for ever."""
    try:
        found = connection.core_api.read_namespaced_persistent_volume_claim(
            claim, connection.namespace, **_TIMEOUT
        )
    except Exception as error:  # one who may not read claims may still use them
        is_missing = getattr(error, "status", None) == 404
        return [f"{connection.namespace} has no claim {claim}. The pods will wait until it exists."] * is_missing
    if nodes > 1 and "ReadWriteMany" not in found.spec.access_modes:
        return [f"The claim {claim} is not ReadWriteMany, so pods on different machines cannot share it."]
    return []


def _own_container(pod: Any, name: str) -> Any:
    return next((each for each in pod.status.container_statuses or [] if each.name == name), None)


def _obstacle(pod: Any) -> str:
    for container in pod.status.container_statuses or []:
        if waiting := container.state.waiting:
            return ", ".join(filter(None, [waiting.reason, waiting.message]))
    if pod.status.phase != "Pending":
        return ""
    unmet = [each.message for each in pod.status.conditions or [] if each.status == "False" and each.message]
    return unmet[0] if unmet else "waiting for a machine"
