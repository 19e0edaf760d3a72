# cpu or gpu: which build of ONNX Runtime to install.
EXTRA ?= cpu

BIN := .venv/bin
# uv finds or downloads the Python of .python-version. If uv is missing, any Python installs it.
UV := $(or $(shell command -v uv),build/uv/bin/uv)
INSTALL := $(UV) pip install --python .venv --constraints constraints.txt
RUNTIME := .venv/.installed-$(EXTRA)
TOOLS := .venv/.tools
OPEN_DATA := tuxpaint-stamps-default wordnet-base mate-backgrounds lomiri-wallpapers-16.04 \
	plasma-workspace-wallpapers

.PHONY: run install tools test lint deployment-tools benchmark-tools builtin-weights constraints

run: $(RUNTIME)
	@exec $(BIN)/sigmaserve serve $(ARGS)

install: $(RUNTIME)

tools: $(TOOLS)

# Two workers with a thread each waste less than two that share every core.
test: $(TOOLS)
	OMP_WAIT_POLICY=passive OMP_NUM_THREADS=1 LOKY_MAX_CPU_COUNT=1 \
		$(BIN)/pytest --numprocesses 2 --dist loadgroup $(ARGS)

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# Needs Debian's apt, and micromamba for a current Compose.
deployment-tools:
	micromamba create --quiet --yes --prefix "$(CURDIR)/build/tools" --channel conda-forge docker-compose
	cd build && apt-get download prometheus && dpkg -x prometheus_*.deb prometheus
	cp build/prometheus/usr/bin/* build/tools/bin/

benchmark-tools: $(TOOLS) | $(UV)
	$(INSTALL) --quiet --editable ".[$(EXTRA),benchmarks]"

# Needs Debian 12's apt.
builtin-weights: $(RUNTIME)
	mkdir -p build/open-data
	cd build/open-data && apt-get download $(OPEN_DATA) && for deb in *.deb; do dpkg -x $$deb .; done
	$(BIN)/python -m tools.builtin_weights.fit build/open-data

# Pins every dependency to its latest release.
constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --all-extras --no-header --no-annotate \
		--python-version $$(cat .python-version) --output-file constraints.txt pyproject.toml

build/uv/bin/uv:
	python3 -m venv build/uv
	build/uv/bin/python -m pip install --quiet --constraint constraints.txt uv

$(RUNTIME): .python-version pyproject.toml constraints.txt | $(UV)
	@# An environment of another Python version is replaced.
	@grep -qs "^version.* = $$(cat .python-version)" .venv/pyvenv.cfg || $(UV) venv --clear --seed .venv
	@# The two builds of ONNX Runtime overwrite each other's files.
	@rm -f .venv/.installed-*
	@$(UV) pip uninstall --quiet --python .venv onnxruntime onnxruntime-gpu
	$(INSTALL) --editable ".[$(EXTRA)]"
	@touch $@

$(TOOLS): $(RUNTIME) | $(UV)
	$(INSTALL) --quiet --editable ".[$(EXTRA),dev,ray]"
	@touch $@
