PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.local
	$(BIN)/nightcrew demo

test: .venv/.dev
	$(BIN)/pytest -n auto

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs the project with one of its extras. uv does in seconds what takes pip minutes.
.venv/.%: pyproject.toml
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[$*]"
	$(BIN)/python -m compileall -q src  # uv leaves out an editable project
	touch $@
