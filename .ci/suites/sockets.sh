#!/usr/bin/env bash
# Takes links, addresses and routes away from nodes that use the kernel's sockets.
# The tests make their network namespaces, join them to nothing else, and remove them.
set -euo pipefail

if ! command -v ip >/dev/null || ! command -v tc >/dev/null || ! command -v nft >/dev/null; then
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends iproute2 nftables
fi

# They mostly wait, so many run at once.
MISSIVE_TEST_SOCKETS=1 .ci/must-run TestKernelSockets go test -count 1 -v -parallel 16 "$@" ./internal/test/netns
