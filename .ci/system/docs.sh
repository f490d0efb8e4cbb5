#!/usr/bin/env bash
# Runs the examples of the README and docs/, some on a real Slurm or on several hosts. It needs root.
set -euo pipefail

export DEBIAN_FRONTEND=noninteractive
apt-get update --quiet --quiet
apt-get install --quiet --quiet --yes curl iproute2 munge slurm-wlm

.venv/bin/python -m pytest -m system tests/docs
