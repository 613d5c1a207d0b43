PYTHON ?= python3
# On a machine that already has the packages, name its interpreter: make test-offline RUN=python3
RUN ?= .venv/bin/python
READY := $(if $(filter .venv/bin/python,$(RUN)),.venv/ready)
# Tests side by side, on one thread each: threads that share a core would only spin. Allow 4 GB for each job.
JOBS ?= 2
PYTEST = OMP_NUM_THREADS=1 $(RUN) -m pytest --numprocesses=$(JOBS) --dist=loadgroup --no-loadscope-reorder
CONTRACT := tests/training/test_contract.py tests/training/test_notebooks_contract.py

.PHONY: run setup lab test test-all test-tools test-slow test-contract test-clusters test-integration test-offline lint notebooks prose exercises site bench bench-score bench-serving bench-scale check-gpu check-gpu-offline

run: $(READY)  ## fine-tune BERT on the bundled sample
	@$(RUN) -m trainbook run bert_yelp

setup: $(READY)  ## create .venv with the tested versions

.venv/ready: requirements.txt requirements-dev.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	@echo "Installing the pinned packages, which takes a few minutes the first time."
	.venv/bin/python -m pip install --quiet -r requirements-dev.txt
	@touch $@

lab: $(READY)  ## open the notebooks in JupyterLab; takes its flags, as in ARGS=--allow-root
	$(RUN) -m jupyterlab $(ARGS)

test: $(READY)  ## the tests, with every notebook under nbmake
	$(PYTEST) -m "not slow"

test-contract: $(READY)  ## the engine and every notebook on real workers, and through kills
	$(PYTEST) -m slow $(CONTRACT)

test-tools: $(READY)  ## the servers that the cluster tests run against
	$(RUN) -m scripts.install_test_tools

test-clusters: test-tools  ## jobs, against an API server and an S3 server
	$(PYTEST) -m slow tests/clusters

test-integration: $(READY)  ## installs, large models and parameter files
	$(PYTEST) -m slow $(addprefix --ignore=,$(CONTRACT) tests/clusters)

test-slow: test-tools
	$(PYTEST) -m slow

test-all: test-tools
	$(PYTEST)

test-offline: $(READY)  ## the tests that need no network, on CUDA too where there is one
	$(RUN) -m pytest -m "offline and not slow"

lint: $(READY)
	$(RUN) -m ruff check
	$(RUN) -m ruff format --check
	$(RUN) -m mypy
	@if command -v actionlint >/dev/null; then actionlint; else echo "actionlint is not installed: workflows not checked"; fi

notebooks: $(READY)  ## rebuild the notebooks and their outputs from the .py twins
	$(RUN) -m scripts.refresh_notebooks $(NAME)

prose: $(READY)  ## the same without running them, where only the text has changed
	$(RUN) -m scripts.refresh_notebooks --keep-outputs $(NAME)

exercises: $(READY)  ## run the answers to one notebook's exercises; takes NAME=notebook
	$(RUN) -m scripts.run_exercises $(NAME)

site: $(READY)  ## the manual and the notebooks as a static site in site/; fails on a broken link
	$(RUN) -m sphinx --quiet --fresh-env --fail-on-warning --conf-dir docs/site . site

bench: $(READY)  ## training speed beside the stock recipes; takes NAME=notebook, OUT=file and ARGS=--offline
	$(RUN) -m benchmarks.training_speed $(if $(NAME),--only $(NAME)) $(if $(OUT),--out $(OUT)) $(ARGS)

bench-score: $(READY)  ## seconds to a fixed score beside the best stock recipes, on real data; takes NAME=row, OUT=file and ARGS="--seeds 0 1 2"
	$(RUN) -m benchmarks.time_to_score $(if $(NAME),--only $(NAME)) $(if $(OUT),--out $(OUT)) $(ARGS)

bench-serving: $(READY)  ## rows a second from predict and from the exported models, beside the stock pipeline
	$(RUN) -m benchmarks.serving_speed $(ARGS)

bench-scale: $(READY)  ## start-up, and time and memory as a run, the reviews, a corpus, the questions, the photos, the templates or the rows to predict grow
	$(RUN) -m benchmarks.start_up
	$(RUN) -m benchmarks.resume_time
	$(RUN) -m benchmarks.review_scale
	$(RUN) -m benchmarks.corpus_scale
	$(RUN) -m benchmarks.question_scale
	$(RUN) -m benchmarks.photo_scale
	$(RUN) -m benchmarks.template_scale
	$(RUN) -m benchmarks.predict_scale

check-gpu-offline: $(READY)  ## every notebook on CUDA, with no network; takes DEVICE=cpu, PART=, NAME=, OUT= and ARGS=
	$(RUN) -m scripts.gpu_check $(if $(DEVICE),--device $(DEVICE)) $(if $(PART),--parts $(PART)) $(if $(NAME),--only $(NAME)) $(if $(OUT),--out $(OUT)) $(ARGS)

check-gpu: $(READY)  ## every notebook on real data, on CUDA
	$(RUN) -m scripts.check_on_gpu
