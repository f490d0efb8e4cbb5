#!/usr/bin/env bash
# The tests that take too long for `make test`.
set -euo pipefail

make test TESTS="-m slow"
