# `make demo` and `make test` install what they need into .venv. Only Python 3.11+ and make come first.
PYTHON ?= python3
BIN := .venv/bin
UV_VERSION := 0.14.0
# Ray runs with only loopback in reach where this wrapper is at hand and can work (it needs root and iproute2).
LOOPBACK := ../shared/bin/loopback-only
ISOLATE ?= $(shell test -x $(LOOPBACK) && $(LOOPBACK) true 2>/dev/null && echo $(LOOPBACK))
# Passed in the environment, so that any file name stays one word.
export DEMO_VIDEO := $(value VIDEO)
export SPEED_FOOTAGE := $(value FOOTAGE)
unexport VIDEO FOOTAGE

.PHONY: install demo test lint bench speed gpu gpu-ray
install: $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[$(EXTRA)]'
	$(BIN)/python -c "from reelpick.models.hub import find_backbone as find; \
	from reelpick.schemas.presets import PRESETS; \
	[find(name) for name in [PRESETS['default'].backbone, *'$(BACKBONES)'.split()]]"

EXTRA := demo
test lint: EXTRA := dev
test: BACKBONES := facebook/dinov2-small timm/resnet18.a1_in1k microsoft/resnet-50
bench speed: EXTRA := bench

# A browser could not reach the page inside the wrapper's network, so a demo that stays on it runs without.
demo: STAY ?= $(shell test -t 0 && echo 1)
demo: install
	$(if $(STAY),,$(ISOLATE)) $(BIN)/python examples/demo.py $(if $(STAY),--stay) $${DEMO_VIDEO:+--video="$$DEMO_VIDEO"}

# Two files run at a time, since many tests wait for a server. Those of one file run in order, as some must.
test: install .venv/kafka .venv/rayservices.yaml
	$(ISOLATE) $(BIN)/python -m pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p reelpick

# Installs the peers that benchmarks/ compares against.
bench: install .venv/kafka

speed: bench
	$(ISOLATE) $(BIN)/python benchmarks/everything.py "$$SPEED_FOOTAGE"

# Installs and downloads nothing. It needs a Python with torch, NumPy, PyAV, Pillow and safetensors.
gpu:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu.py

# faiss-gpu cannot share an environment with faiss-cpu, so this has one of its own.
gpu-ray: $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/gpu
	$(BIN)/uv pip install --quiet --python .venv/gpu --overrides deploy/no-faiss-cpu.txt --editable '.[gpu]'
	$(ISOLATE) .venv/gpu/bin/python benchmarks/gpu_ray.py

# For tests: a Kafka broker, and KubeRay's schema. Where one cannot be fetched, its tests say that they were skipped.
.venv/kafka: tests/pom.xml | $(BIN)/uv
	rm -rf $@ $@.partial
	-mvn --quiet --batch-mode --file $< dependency:copy-dependencies -DoutputDirectory="$(CURDIR)/$@.partial" \
	    && mv $@.partial $@

# The oldest version that deploy/rayservice.yaml supports. It is fetched again whenever this file changes.
KUBERAY := github.com/ray-project/kuberay/ray-operator@v1.5.1
.venv/rayservices.yaml: Makefile | $(BIN)/uv
	rm -f $@
	-go mod download $(KUBERAY) && cp "$$(go env GOMODCACHE)/$(KUBERAY)/config/crd/bases/ray.io_rayservices.yaml" $@

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv==$(UV_VERSION)
