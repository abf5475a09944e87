#!/usr/bin/env bash
# Takes links, addresses and routes away from nodes that use the kernel's sockets.
# The tests make their network namespaces, join them to nothing else, and remove them.
set -euo pipefail

.ci/install iproute2 nftables

# They mostly wait, so many run at once.
MISSIVE_TEST_SOCKETS=1 .ci/must-run TestKernelSockets go test -count 1 -v -parallel 16 "$@" ./internal/test/netns
