"""The download, from a folder laid out as GitHub is."""

import gzip
import json
from pathlib import Path

import pytest

from scripts.install_test_tools import CRDS, DETERMINED_VERSION, EXPERIMENT_SCHEMAS, download_schemas

pytestmark = pytest.mark.offline


def test_each_crd_and_every_schema_that_is_referred_to_is_fetched(tmp_path):
    prefix = "http://determined.ai/schemas/expconf/v0"
    schemas = {"experiment": {"optionalRef": f"{prefix}/a-b.json"}, "a-b": {"$ref": f"{prefix}/experiment.json"}}
    files = {f"kubeflow/trainer/{tag}/manifests/base/crds/{name}.yaml": name for name, tag in CRDS.items()}
    for name, schema in schemas.items():
        files[f"determined-ai/determined/{DETERMINED_VERSION}/schemas/expconf/v0/{name}.json"] = json.dumps(schema)
    for path, text in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)
    download_schemas(Path("schemas"), tmp_path.as_uri())
    assert [gzip.decompress(Path(f"schemas/{name}.yaml.gz").read_bytes()).decode() for name in CRDS] == list(CRDS)
    assert json.loads(Path("schemas", EXPERIMENT_SCHEMAS).read_text()) == list(schemas.values())
