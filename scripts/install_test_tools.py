"""Install what the cluster tests run against, under .tools/: real servers, Determined and the upstream schemas."""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Callable
from pathlib import Path
from urllib.request import urlopen

TOOLS = Path(__file__).parents[1].resolve() / ".tools"
SERVERS, DETERMINED = TOOLS / "servers", TOOLS / "determined"
SCHEMAS = Path(os.environ.get("TRAINBOOK_SCHEMAS") or TOOLS / "schemas").resolve()
SERVER_PACKAGES = ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16", "seaweedfs=4.18"]
DETERMINED_VERSION = "0.38.1"
CRDS = {
    "trainer.kubeflow.org_trainjobs": "v2.3.0",
    "trainer.kubeflow.org_trainingruntimes": "v2.3.0",
    "trainer.kubeflow.org_clustertrainingruntimes": "v2.3.0",
    "kubeflow.org_pytorchjobs": "v1.9.4",
}
EXPERIMENT_SCHEMAS = "determined-expconf-v0.json"
_GITHUB = "https://raw.githubusercontent.com"


def install_servers(folder: Path) -> None:
    conda = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
    if conda is None:
        sys.exit("The cluster tests' servers come from conda-forge. Put micromamba or conda on the PATH.")
    command = [conda, "create", "--yes", "--quiet", "--prefix", str(folder), "--override-channels"]
    subprocess.run([*command, "-c", "conda-forge", *SERVER_PACKAGES], check=True)


def install_determined(folder: Path) -> None:
    """In an environment that borrows this one's packages, since it needs other versions of a few."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    pip = [sys.executable, "-m", "pip", "--python", str(folder / "bin" / "python")]
    subprocess.run(
        [*pip, "install", "--quiet", "--no-warn-conflicts", f"determined=={DETERMINED_VERSION}"], check=True
    )


def download_schemas(folder: Path, github: str = _GITHUB) -> None:
    def download(path: str) -> bytes:
        with urlopen(f"{github}/{path}", timeout=60) as response:
            return response.read()

    folder.mkdir(parents=True)
    for name, tag in CRDS.items():
        crd = download(f"kubeflow/trainer/{tag}/manifests/base/crds/{name}.yaml")
        (folder / f"{name}.yaml.gz").write_bytes(gzip.compress(crd))
    schemas: dict[str, object] = {}
    wanted = {"experiment.json"}
    while missing := wanted - schemas.keys():
        name = missing.pop()
        text = download(f"determined-ai/determined/{DETERMINED_VERSION}/schemas/expconf/v0/{name}").decode()
        schemas[name] = json.loads(text)
        wanted |= set(re.findall(r"schemas/expconf/v0/([\w-]+\.json)", text))
    (folder / EXPERIMENT_SCHEMAS).write_text(json.dumps(list(schemas.values())))


def once(install: Callable[[Path], None], folder: Path, versions: object) -> None:
    stamp = folder / "installed.txt"
    if not stamp.exists() or stamp.read_text() != repr(versions):
        shutil.rmtree(folder, ignore_errors=True)
        install(folder)
        stamp.write_text(repr(versions))


def main() -> None:
    TOOLS.mkdir(exist_ok=True)
    once(install_servers, SERVERS, SERVER_PACKAGES)
    once(install_determined, DETERMINED, [DETERMINED_VERSION, sys.prefix])
    if not os.environ.get("TRAINBOOK_SCHEMAS"):
        try:
            once(download_schemas, SCHEMAS, [CRDS, DETERMINED_VERSION])
        except OSError as error:
            print(
                f"Cannot download the schemas ({error}), so the tests that need them will be skipped. "
                "Set TRAINBOOK_SCHEMAS to a folder that has them: see docs/development.md.",
                file=sys.stderr,
            )


if __name__ == "__main__":
    main()
