#!/usr/bin/env bash
# Changes a real host's addresses and routes under a node, with netlink and without.
# The tests make their network namespaces, join them to nothing else, and remove them.
set -euo pipefail

.ci/install iproute2

# They do little but wait, so all run at once.
MISSIVE_TEST_HOST=1 .ci/must-run TestKernel go test -count 1 -v -parallel 8 -run '^TestKernel' "$@" ./internal/socket/hostwatch
