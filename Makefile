# A Python version or interpreter. uv downloads the version if it is not installed.
PYTHON ?= $(shell cat .python-version)
# VLLM=1 installs vLLM even where there is no GPU, as on a cluster's login node.
VLLM ?= $(shell nvidia-smi -L 2>/dev/null | grep -q GPU && echo 1)
# SLURM=1 installs Snakemake's SLURM plugin.
SLURM ?=

UV := .venv-uv/bin/uv
export PATH := $(CURDIR)/.venv/bin:$(PATH)
EXTRAS := transformers openai dev $(if $(filter 1,$(VLLM)),vllm) $(if $(filter 1,$(SLURM)),slurm)
SOURCES := workflow tests benchmarks docs/generate_reference.py

.PHONY: setup run test test-slow test-gpu lint format bench

# Outside the checkout, pyenv ignores .python-version, whose version may not be installed yet.
$(UV):
	cd / && python3 -m venv --clear "$(CURDIR)/.venv-uv"
	.venv-uv/bin/python -m pip install --quiet uv

setup: $(UV)
# uv finds .venv first if it has the requested version. Otherwise .venv is rebuilt.
	@$(UV) python find $(PYTHON) 2>/dev/null | grep -qF "$(CURDIR)/.venv/" || \
		$(UV) venv --quiet --clear --seed --python $(PYTHON) .venv
ifeq ($(VLLM),1)
	@.venv/bin/python -c 'import sys; sys.exit(sys.version_info >= (3, 15) and \
		"vLLM has no build for Python 3.15 or later. Run `make setup PYTHON=3.14`, or `make setup VLLM=0`.")'
endif
	$(UV) pip install --quiet --compile-bytecode --python .venv --editable . \
		--requirements pyproject.toml $(addprefix --extra ,$(EXTRAS))
	touch .venv/ready

.venv/ready: pyproject.toml .python-version
	$(MAKE) setup

run: .venv/ready
	social-balance run $(ARGS)

test: .venv/ready
	OMP_NUM_THREADS=1 pytest --numprocesses 2 --dist worksteal $(ARGS)

# Needs the programs that tests/slow/prepare.sh installs.
test-slow: .venv/ready
	pytest -m slow $(ARGS)

# About ten minutes on a machine with a GPU. Writes gpu-check.md.
test-gpu: .venv/ready
	python -m benchmarks.gpu_check $(ARGS)

lint: .venv/ready
	ruff check $(SOURCES)
	ruff format --check $(SOURCES)
	mypy
	lint-imports --no-cache
	snakefmt --check Snakefile workflow/rules
	snakemake --lint

format: .venv/ready
	ruff format $(SOURCES)
	ruff check --fix $(SOURCES)
	snakefmt Snakefile workflow/rules

bench: .venv/ready $(UV)
	$(UV) pip install --quiet --python .venv inspect-ai
	python -m benchmarks $(ARGS)
