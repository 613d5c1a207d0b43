name: Checks

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: checks-${{ github.ref }}
  cancel-in-progress: true

jobs:
  cpu:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      # PyPI's torch brings about 5 GB of CUDA libraries, which this runner cannot use.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
      PIP_NO_CACHE_DIR: "1"
    steps:
      - name: Make room
        # GitHub promises 14 GB. docs/development.md says what the job needs.
        run: |
          free_gigabytes=$(df --output=avail --block-size=G . | tr --delete --complement 0-9)
          if [ "$free_gigabytes" -lt 20 ]; then
            sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
          fi
          df --human-readable .
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the tests make runs with the release's own code
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface/hub
          key: models-${{ hashFiles('*/*.ipynb') }}
          restore-keys: models-
      - uses: mamba-org/setup-micromamba@v2 # .ci/run gets actionlint and the cluster tests' servers with it
        with:
          init-shell: none
      - run: .ci/run
