#!/usr/bin/env bash
# The web launcher and the live report, in headless Chromium and behind nginx. It needs root to
# install those.
set -euo pipefail

export DEBIAN_FRONTEND=noninteractive
apt-get update --quiet --quiet
apt-get install --quiet --quiet --yes --no-install-recommends \
  chromium chromium-driver fonts-dejavu-core nginx-light openssl
.venv/bin/pip install --quiet selenium

.venv/bin/python -m pytest --numprocesses 2 -m system tests/web/test_web_browser.py
