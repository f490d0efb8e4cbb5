#!/usr/bin/env bash
# Reads and writes objects in a real S3 server, SeaweedFS, which the tests start on loopback.
set -euo pipefail

work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
command -v weed >/dev/null || micromamba create --yes --quiet --prefix "$work/weed" -c conda-forge seaweedfs

PATH=$PWD/.venv/bin:$PATH:$work/weed/bin python -m pytest --numprocesses 3 --dist worksteal -m system tests/storage
