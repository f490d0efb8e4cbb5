#!/usr/bin/env bash
# A short run of kills, freezes, full disks and damaged files, over every kind of job. It needs root.
set -euo pipefail

data=$(mktemp --directory)
trap 'rm -rf "$data"' EXIT
.venv/bin/python -m bench.chaos --faults 70 --data "$data"
