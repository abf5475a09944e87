#!/usr/bin/env bash
# Runs the random test of the whole node for a minute, on loopback sockets and under the
# race detector. It prints its seeds. Arguments go to go test. For one seed, ten times:
#
#   MISSIVE_CHAOS_SEEDS=7 bash .ci/suites/chaos.sh -count 10
set -euo pipefail

MISSIVE_TEST_CHAOS=${MISSIVE_TEST_CHAOS:-60s} .ci/must-run TestRealSockets/seed= \
	go test -race -count 1 -v -timeout 10m -run '^TestRealSockets$' "$@" ./internal/test/chaos
