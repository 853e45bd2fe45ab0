PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-gpu test-kind test-kubelet test-slow test-uncompiled lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/cpushare replay --load 1.4 --node-cores 32 --seeds 3

# Two at a time, as most of them wait for a control plane.
test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# With a GPU it installs nothing, and without a .venv it uses $(PYTHON) as it is.
GPU_PYTHON = $$([ -x $(BIN)/python ] && echo $(BIN)/python || echo NUMBA_CACHE_DIR=build/kernels $(PYTHON))
GPU_TESTS = -m pytest -m gpu --confcutdir tests/gpu tests/gpu
test-gpu: $(if $(wildcard /dev/nvidiactl /dev/dxg),,install)
	env NUMBA_ENABLE_CUDASIM=1 $(GPU_PYTHON) $(GPU_TESTS)/test_simulated.py
	env $(GPU_PYTHON) $(GPU_TESTS) --ignore tests/gpu/test_simulated.py
	env $(GPU_PYTHON) -m benchmarks.solvers.devices

test-kind: install
	$(BIN)/pytest --capture=tee-sys -m kind tests/kind

test-kubelet: install
	$(BIN)/pytest -m 'kubelet and not slow'

test-uncompiled: install
	CPUSHARE_UNCOMPILED=scheduler.policy $(BIN)/python -m coverage run --branch --source scheduler/policy -m pytest tests/policy
	$(BIN)/python -m coverage report --fail-under 90

test-slow: install
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
