# Each target sets up what it needs. See docs/install.md.
.PHONY: demo test test-long test-arm64 lint pytest python38 messages tools programs bench

demo:
	@scripts/with-env python -m grid_perception.demo $(if $(INPUT),"$$INPUT")

# In parallel, since much of the time is spent on downloads and on waiting for nodes.
test:
	@$(MAKE) --no-print-directory --jobs 4 --keep-going --output-sync lint pytest python38

lint: tools
	scripts/with-env ruff check .
	scripts/with-env ruff format --check .
	scripts/with-env mypy
	scripts/with-env lint-imports --no-logo

pytest: messages tools programs
	scripts/with-env pytest --numprocesses 3 --dist loadfile -m "not long"

# Trains and exports each paper's network, and scores the shipped models on whole sets of real photos.
test-long: messages tools
	scripts/with-env pytest --numprocesses 2 -m long

# Tests the code that runs on a Jetson on its Python version, except for the tests marked slow.
PYTHON38_TESTS = core geometry sources inference inspectors perception site alarms journal profiles reports replay \
	deployment gateway console test_stored_formats.py
python38: programs
	scripts/with-python38 pytest -m "not slow" $(addprefix test/,$(PYTHON38_TESTS))

# Not part of `test`, since it downloads a second root file system and emulation is slow.
test-arm64:
	@scripts/test-arm64

messages:
	@scripts/with-env true

tools:
	@scripts/with-env --full true

# The browser and the servers that tests run.
programs:
	@scripts/install-test-programs

bench:
	scripts/with-env --full python -m benchmarks $(PARTS)
