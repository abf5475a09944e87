#!/usr/bin/env bash
# Maps ports at miniupnpd behind the kernel's NAT, and finds peers by mDNS, go-libp2p's among them.
# The tests make their network namespaces, join them to nothing else, and remove them.
set -euo pipefail

# miniupnpd-nftables is the program alone. The service is in the package miniupnpd, which stays out.
.ci/install iproute2 nftables miniupnpd-nftables

MISSIVE_TEST_LAN=1 .ci/must-run TestKernelLAN go test -count 1 -v -parallel 20 -run '^TestKernelLAN' "$@" ./cmd/missive
