# The linters of scripts/test, from .venv, so that constraints.txt is the one place for their versions.
repos:
  - repo: local
    hooks:
      - id: venv
        name: .venv is current
        entry: scripts/venv
        language: system
        always_run: true
        pass_filenames: false
        fail_fast: true
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, markdown]
        require_serial: true
      - id: mypy
        name: mypy
        entry: sh -c '.venv/bin/mypy && .venv/bin/mypy action/*.py scripts/*.py'
        language: system
        files: \.py$|^pyproject\.toml$
        exclude: ^tests/
        pass_filenames: false
      - id: import-linter
        name: import-linter
        entry: .venv/bin/lint-imports
        language: system
        files: \.py$|^pyproject\.toml$
        exclude: ^tests/
        pass_filenames: false
