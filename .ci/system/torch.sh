#!/usr/bin/env bash
# Compares pools and filters with PyTorch, which is too large for `make test` to install.
set -euo pipefail

work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
.venv/bin/pip install --quiet --no-compile --target "$work" "$(grep '^torch' bench/requirements.txt)"

PYTHONPATH=$work .venv/bin/python -m pytest -m system tests/kinds/test_against_torch.py
