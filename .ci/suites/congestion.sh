#!/usr/bin/env bash
# Runs congestion control on every simulated path, where go test tries a few.
# Arguments go to go test. For the figures of one table:
#
#   bash .ci/suites/congestion.sh -v -run TestBesideOneQUICFlow
set -euo pipefail

MISSIVE_TEST_SWEEP=1 GOGC=400 go test -count 1 -timeout 20m "$@" ./congestion
