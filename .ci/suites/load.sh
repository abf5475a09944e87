#!/usr/bin/env bash
# Runs two tests at their full size: 1,000 clients that dial at once on loopback, and 100
# peers that each send 16 MiB to a slow handler. That takes about 3 GB of memory.
set -euo pipefail

GOMEMLIMIT=3GiB MISSIVE_TEST_CROWD=1000 MISSIVE_TEST_LOAD=1 .ci/must-run TestACrowdOnRealSockets/ \
	go test -count 1 -v -timeout 10m -run '^(TestACrowdOnRealSockets|TestLargeMessagesToASlowHandler.*)$' .
