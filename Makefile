PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest
PROGRAM_TESTS := tests/real_programs tests/test_install.py
SOAK_TESTS := tests/clients/soak/test_soak.py tests/clients/soak/test_planted_bugs.py

.PHONY: demo test test-programs test-soak test-lowest lint proto record record-system clean
.PHONY: bench bench-speed bench-bystander bench-estimates bench-interrupts

demo: .venv/.installed
	$(BIN)/perfd demo

# Compiled first: tests start many processes, and an environment may forbid them to cache bytecode.
test: .venv/.installed-dev
	$(BIN)/python -m compileall -q perfd clients/python
	$(BIN)/pytest -n auto --dist worksteal $(addprefix --ignore ,$(PROGRAM_TESTS) $(SOAK_TESTS))

# Other people's programs under `perfd exec`, and perfd once installed. .ci/run lists their packages.
test-programs: .venv/.installed-dev
	$(BIN)/pytest -n auto $(PROGRAM_TESTS)

# Short soaks, some with a bug planted in the daemon that they must catch; then a minute's soak.
test-soak: .venv/.installed-dev
	$(BIN)/pytest -n auto $(SOAK_TESTS)
	$(BIN)/perfd soak --duration 1m --epoch 15s --seed 1

# The service tests, on the lowest versions that pyproject.toml allows.
test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/pytest -n auto tests/daemon tests/api tests/clients/test_python_clients.py

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# About ten minutes, on a quiet Linux machine. Every part runs, and it fails if a target is missed.
bench: .venv/.installed-dev
	$(BIN)/python -m compileall -q perfd clients/python
	$(MAKE) --keep-going --jobs=1 bench-speed bench-bystander bench-estimates bench-interrupts

bench-speed bench-bystander bench-estimates: bench-%: .venv/.installed-dev
	$(BIN)/python -m bench.$*

bench-interrupts: .venv/.installed-dev
	PERFD_QUIET_HOST=1 $(BIN)/pytest -k the_running_kernel_takes \
		tests/studies/test_verify.py tests/programs/test_real_kernel.py tests/real_programs/test_raw_abi.py

# Rewrites the schema, the method reference and the client's typed methods from perfd/api.
proto: .venv/.installed-dev
	$(BIN)/python -m proto.generate

# Compares perfd with a real kernel under QEMU; see tests/oracle/README.md.
#   make record [SEED=7] [COUNT=100] [KINDS='tasks hotplug']
#   make record FILE=x.jsonl
record: .venv/.installed
ifneq ($(filter kvm,$(KINDS)),)
	$(BIN)/python -m tests.oracle.kvm $(if $(SEED),--seed $(SEED)) $(if $(COUNT),--count $(COUNT))
endif
ifneq ($(strip $(KINDS)),kvm)
	$(BIN)/python -m tests.oracle.recorder hunt $(if $(FILE),--file "$(FILE)") \
		$(if $(SEED),--seed $(SEED)) $(if $(COUNT),--count $(COUNT)) \
		$(if $(KINDS),--kinds $(filter-out kvm,$(KINDS)))
endif

# Compares whole programs on a stock kernel with the same under `perfd exec`; see the same page.
#   make record-system [GUEST=arm64] [SEED=7 [COUNT=100] | FILE=commands.txt]
GUEST ?= amd64
RECORDING = build/recordings/$(GUEST)$(if $(SEED),-$(SEED)).json.gz
record-system: .venv/.installed
	$(BIN)/python -m tests.oracle.system record $(GUEST) $(RECORDING) $(if $(FILE),--file "$(FILE)") \
		$(if $(SEED),--seed $(SEED)) $(if $(COUNT),--count $(COUNT))
	$(BIN)/python -m tests.oracle.system predict $(RECORDING)
	$(BIN)/python -m tests.oracle.system check $(RECORDING)

clean:
	rm -rf .venv build dist

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ .venv/.installed

$(LOWEST)/.installed: pyproject.toml .ci/lowest.py
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python .ci/lowest.py > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --quiet --disable-pip-version-check --no-compile \
		--constraint $(LOWEST)/constraints.txt --editable '.[dev]'
	touch $@
