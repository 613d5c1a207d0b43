"""Real services' variables, and names that a notebook's parameters may have."""

import pytest

from tests.support.helpers import NOTEBOOKS
from trainbook.clusters import JobSpec, describe
from trainbook.errors import TrainbookError
from trainbook.launchers import gallery
from trainbook.storage.credentials import names_a_secret, scrubbed

pytestmark = pytest.mark.offline
SECRET = """
    PGPASSWORD OPENAI_APIKEY AZURE_STORAGE_KEY OPENAI_API_KEY ANTHROPIC_API_KEY WANDB_API_KEY HF_TOKEN
    HUGGING_FACE_HUB_TOKEN NEPTUNE_API_TOKEN MLFLOW_TRACKING_PASSWORD MLFLOW_TRACKING_TOKEN KAGGLE_KEY FAL_KEY
    AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_BEARER_TOKEN_BEDROCK MINIO_SECRET_KEY
    AZURE_CLIENT_SECRET AZURE_STORAGE_CONNECTION_STRING AZURE_STORAGE_SAS_TOKEN AZURE_STORAGE_SAS AZURE_OPENAI_KEY
    AZURE_DEVOPS_EXT_PAT COSMOS_PRIMARY_KEY GOOGLE_CREDENTIALS GOOGLE_APPLICATION_CREDENTIALS_JSON GCP_SA_KEY
    GITHUB_TOKEN GH_PAT CI_JOB_JWT NPM_CONFIG__AUTH NPM_CONFIG__AUTHTOKEN NGROK_AUTHTOKEN TWINE_PASSWORD
    DOCKER_AUTH_CONFIG MYSQL_PWD SNOWSQL_PWD REDISCLI_AUTH RABBITMQ_DEFAULT_PASS DET_PASS SSHPASS SMTP_PASSWD
    SSH_PRIVATE_KEY GPG_PASSPHRASE SECRET_KEY_BASE RAILS_MASTER_KEY NEW_RELIC_LICENSE_KEY SENTRY_DSN TS_AUTHKEY
    SLACK_WEBHOOK_URL SUPABASE_SERVICE_ROLE_KEY CLEARML_API_SECRET_KEY VAULT_SECRET_ID TF_TOKEN_app_terraform_io
    OTEL_EXPORTER_OTLP_HEADERS OPENAI_API_KEY_2 DB_PASSWORD_PROD GITHUB_TOKEN_PROD SQLCONNSTR_main COMET_API_KEY
    token password api_key apiKey hub_token use_auth_token openai_key clientSecret credentials
""".split()  # noqa: SIM905
HARMLESS = """
    TOKENIZERS_PARALLELISM AWS_ENDPOINT_URL AWS_REGION AWS_PROFILE AWS_SHARED_CREDENTIALS_FILE AWS_KMS_KEY_ID
    AWS_WEB_IDENTITY_TOKEN_FILE AWS_CONTAINER_CREDENTIALS_RELATIVE_URI HF_TOKEN_PATH HF_HOME HF_HUB_OFFLINE
    HF_HUB_DISABLE_IMPLICIT_TOKEN PWD OLDPWD PATH SSH_AUTH_SOCK SSH_ASKPASS GIT_ASKPASS GIT_AUTHOR_NAME XAUTHORITY
    GOOGLE_APPLICATION_CREDENTIALS AZURE_CLIENT_ID AZURE_STORAGE_ACCOUNT AZURE_KEY_VAULT_URL PGPASSFILE PGUSER
    POSTGRES_PASSWORD_FILE MYSQL_ALLOW_EMPTY_PASSWORD PASSWORD_STORE_DIR GPG_KEY LANGFUSE_PUBLIC_KEY NCCL_IB_PKEY
    STRIPE_PUBLISHABLE_KEY PYTHON_KEYRING_BACKEND TIKTOKEN_CACHE_DIR NCCL_SOCKET_IFNAME CUDA_VISIBLE_DEVICES
    WANDB_PROJECT MLFLOW_TRACKING_URI KAGGLE_USERNAME TRAINBOOK_MIRROR K8S_SECRET_NAME PROXY_BYPASS KEYMAP
    max_tokens max_new_tokens pad_token_id pad_token eos_token mask_token stop_token bits_per_token token_dropout
    tokenizer top_k key key_column sort_key text_key answer_key primary_key keywords monkey passes passage
    second_pass forward_pass author secretary num_key_value_heads
""".split()  # noqa: SIM905


def test_secrets_are_told_from_harmless_names():
    assert [name for name in SECRET if not names_a_secret(name)] == []
    assert list(filter(names_a_secret, HARMLESS)) == []
    declared = {name for path in NOTEBOOKS for name in gallery.parameter_values(gallery.read(path))}
    assert set(filter(names_a_secret, declared)) <= {"secrets"}


@pytest.mark.parametrize("name", SECRET[:3])
def test_no_manifest_takes_one(name):
    with pytest.raises(TrainbookError, match=f"env sets {name}"):
        JobSpec("bert_yelp", to="kubeflow", env={name: "swordfish"})


def test_a_key_that_is_a_file_or_a_plain_word_is_not_looked_for(monkeypatch, tmp_path):
    monkeypatch.setenv("TLS_KEY", str(tmp_path))
    monkeypatch.setenv("DEPLOY_KEY", "validation")  # which the notebook's cells are full of
    assert describe(JobSpec("bert_yelp", to="kubeflow", env={"HF_HOME": str(tmp_path)}))
    assert scrubbed(f"validation in {tmp_path}") == f"validation in {tmp_path}"


def test_a_secret_that_holds_another_is_scrubbed_whole(monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "swordfish")
    monkeypatch.setenv("AZURE_STORAGE_KEY", "swordfish-2")
    assert scrubbed("swordfish-2, swordfish") == "<AZURE_STORAGE_KEY>, <PGPASSWORD>"
