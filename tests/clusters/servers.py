"""Real servers on loopback, from scripts/install_test_tools.py."""

import gzip
import json
import secrets
import subprocess
from contextlib import contextmanager, suppress
from urllib.request import urlopen

import pytest
import yaml

from scripts.install_test_tools import CRDS, SCHEMAS, SERVERS
from tests.support.helpers import call, succeed
from tests.support.launches import free_ports, wait_until

RUNTIME = """
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata: {name: torch-distributed, labels: {trainer.kubeflow.org/framework: torch}}
spec:
  mlPolicy: {numNodes: 1, torch: {}}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}}
            spec: {template: {spec: {containers: [{name: node, image: unused}]}}}
"""


def program(name):
    assert (SERVERS / "bin" / name).exists(), "run `python -m scripts.install_test_tools`"
    return SERVERS / "bin" / name


def schema_file(name):
    if not (SCHEMAS / name).exists() and SCHEMAS.parent == SERVERS.parent:
        pytest.skip("the upstream schemas could not be downloaded, and TRAINBOOK_SCHEMAS is not set")
    return SCHEMAS / name


@contextmanager
def serving(folder, name, *arguments):
    with (folder / f"{name}.log").open("wb") as log:
        process = subprocess.Popen([program(name), *arguments], cwd=folder, stdout=log, stderr=subprocess.STDOUT)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


class ApiServer:
    """`admin` may do anything, and `guest` nothing."""

    def __init__(self, folder, port):
        self.folder, self.tokens = folder, {user: secrets.token_hex(8) for user in ("admin", "guest")}
        (folder / "tokens.csv").write_text(
            "{admin},admin,1,system:masters\n{guest},guest,2\n".format(**self.tokens)
        )
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": f"{folder}/certs/apiserver.crt"}
        for user, token in self.tokens.items():
            config = {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "test", "cluster": cluster}],
                "users": [{"name": user, "user": {"token": token}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": user, "namespace": "team"}}],
                "current-context": "test",
            }
            self.kubeconfig(user).write_text(yaml.safe_dump(config))

    def kubeconfig(self, user="admin"):
        return self.folder / f"{user}.yaml"

    def kubectl(self, *arguments, run=succeed, **options):
        own = [f"--kubeconfig={self.kubeconfig()}", f"--cache-dir={self.folder}/cache"]
        return run(program("kubectl"), *own, *arguments, **options)

    def create(self, manifest):
        self.kubectl("create", "-f", "-", input=manifest if isinstance(manifest, str) else json.dumps(manifest))

    def get(self, *names):
        return json.loads(self.kubectl("get", *names, "-o", "json").stdout)

    def set_status(self, kind, name, status, *flags):
        patch = json.dumps({"status": status})
        self.kubectl("patch", kind, name, "--subresource=status", "--type=merge", "-p", patch, *flags)

    def install_kubeflow(self):
        for name in CRDS:
            self.create(gzip.decompress(schema_file(f"{name}.yaml.gz").read_bytes()).decode())
        self.kubectl("wait", "--for=condition=established", "crd", "--all")
        self.create(RUNTIME)


@contextmanager
def api_server(folder):
    client, peer, port = (f"{number}" for number in free_ports(3))
    store, peers, server = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}", ApiServer(folder, port)
    succeed("openssl", "genrsa", "-out", folder / "accounts.key", "2048")
    etcd = [
        f"--listen-client-urls={store}", f"--advertise-client-urls={store}", f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}", f"--initial-cluster=default={peers}",
    ]  # fmt: skip
    flags = [
        f"--etcd-servers={store}", f"--secure-port={port}", "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--cert-dir=certs",
        "--token-auth-file=tokens.csv", "--authorization-mode=RBAC", "--disable-admission-plugins=ServiceAccount",
        "--service-account-issuer=test", "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key", "--kubelet-preferred-address-types=InternalIP",
    ]  # fmt: skip
    with serving(folder, "etcd", *etcd), serving(folder, "kube-apiserver", *flags):
        wait_until(lambda: server.kubectl("get", "--raw=/readyz", run=call).returncode == 0, 120)
        server.kubectl("create", "namespace", "team")
        yield server


@contextmanager
def s3_server(folder):
    """Yields the variables that reach it. It has one bucket, `models`."""
    import s3fs

    key, secret, admins_secret = (secrets.token_hex(16) for _ in range(3))
    users = {key: (secret, ["Read:models", "Write:models", "List:models"]), "admin": (admins_secret, ["Admin"])}
    identities = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": password}], "actions": actions}
        for name, (password, actions) in users.items()
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = [
        "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0",
        "-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=20", "-volume.minFreeSpace=10MiB",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]  # fmt: skip
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"

    def answers():
        with suppress(OSError), urlopen(f"{endpoint}/healthz", timeout=1):
            return True

    with serving(folder, "weed", "server", *flags):
        wait_until(answers, 120)
        s3fs.S3FileSystem(key="admin", secret=admins_secret, endpoint_url=endpoint).mkdir("models")
        yield {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret}
