#!/usr/bin/env bash
# Punches holes through the kernel's own NAT, and runs curl through a tunnel there, and a shell's
# session while the network changes under it.
# The tests make their network namespaces, join them to nothing else, and remove them.
set -euo pipefail

if ! command -v ip >/dev/null || ! command -v nft >/dev/null || ! command -v curl >/dev/null; then
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends iproute2 nftables curl
fi

MISSIVE_TEST_NAT=1 .ci/must-run TestKernelNAT go test -count 1 -v -parallel 8 -run '^TestKernelNAT' "$@" ./cmd/missive
