"""What a controller and a kubelet would do with a stored job, done with local processes."""

import re
import sys

from tests.support.launches import Process, free_ports


def expanded(text, variables):
    """Kubernetes's rule: $(NAME) is replaced where it is defined, and $$ is one $."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda found: variables.get(found[1], found[0]) if found[1] else "$", text)


def containers_of(job):
    """One for each node, the first node's first."""
    if job["kind"] == "TrainJob":
        return [job["spec"]["trainer"]] * job["spec"]["trainer"]["numNodes"]
    roles = sorted(job["spec"]["pytorchReplicaSpecs"].items())
    return [role["template"]["spec"]["containers"][0] for _, role in roles for _ in range(role["replicas"])]


class Controller:
    def __init__(self, job, secrets=None):
        self.job, self.secrets, (self.port,) = job, secrets or {}, free_ports(1)
        self.containers = containers_of(job)

    def start(self, node, **options):
        container, nodes = self.containers[node], len(self.containers)
        variables = {"HOME_OF_POD": "expanded"}
        for entry in container.get("env", []):
            if reference := entry.get("valueFrom", {}).get("secretKeyRef"):
                variables[entry["name"]] = self.secrets[reference["name"]][reference["key"]]
            else:
                variables[entry["name"]] = expanded(entry["value"], variables)
        torchrun = {"NNODES": nodes, "NODE_RANK": node, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": self.port}
        variables |= {f"PET_{name}": str(value) for name, value in torchrun.items()} | {
            "PET_NPROC_PER_NODE": "auto"
        }
        if self.job["kind"] == "PyTorchJob":
            variables |= {"RANK": str(node), "WORLD_SIZE": str(nodes)}
        python, *words = (expanded(word, variables) for word in container["command"] + container["args"])
        assert python == "python"
        return Process([sys.executable, *words], **{"OMP_NUM_THREADS": "1"} | variables | options)

    def start_all(self):
        return [self.start(node) for node in range(len(self.containers))]
