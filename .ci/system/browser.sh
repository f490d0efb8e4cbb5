#!/usr/bin/env bash
# The web launcher and the live report, in headless Chromium. It needs root to install that.
set -euo pipefail

export DEBIAN_FRONTEND=noninteractive
apt-get update --quiet --quiet
apt-get install --quiet --quiet --yes --no-install-recommends \
  chromium chromium-driver fonts-dejavu-core
.venv/bin/pip install --quiet selenium

.venv/bin/python -m pytest -m system tests/web/test_web_browser.py
