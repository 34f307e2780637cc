FILE ?= README.md
BIN := .venv/bin

.PHONY: demo test lint docs benchmark wheel venv venv-dev venv-docs

demo: venv
	$(BIN)/python examples/word_count.py "$(FILE)"

test: venv-dev
	$(BIN)/python -m pytest -n 3 --dist loadfile

lint: venv-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m mypy --strict pystreams
	$(BIN)/lint-imports

# Zensical owns the .cache beside its configuration, so that is copied away from the project's.
docs: venv-docs
	rm -rf build/manual
	mkdir -p build/manual/pages
	cp zensical.toml build/manual
	cp -R README.md CHANGELOG.md docs examples build/manual/pages
	cd build/manual && "$(abspath $(BIN))/zensical" build --strict

benchmark: venv-dev
	$(BIN)/python -m benchmarks

wheel: venv
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .

venv:
	@scripts/setup-venv

venv-dev:
	@scripts/setup-venv dev

venv-docs:
	@scripts/setup-venv docs
