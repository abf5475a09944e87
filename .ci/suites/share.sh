#!/usr/bin/env bash
# Fills a real disk under `missive get`: a small tmpfs, in a mount namespace that ends with the test.
set -euo pipefail

MISSIVE_TEST_MOUNT=1 .ci/must-run TestAFullDisk unshare --mount go test -count 1 -v -run '^TestAFullDisk' "$@" ./cmd/missive
