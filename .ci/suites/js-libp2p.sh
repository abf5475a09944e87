#!/usr/bin/env bash
# Runs Missive against js-libp2p, over TCP and WebSocket, with each side dialling.
set -euo pipefail

if ! command -v npm >/dev/null; then
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends nodejs npm
fi
(cd interop/js-libp2p && npm ci --ignore-scripts --no-audit --no-fund --loglevel error)

result=$(mktemp)
trap 'rm -f "$result"' EXIT
MISSIVE_JS_LIBP2P=1 go test -count 1 -v -run '^TestJS' ./interop | tee "$result"
if grep -q -- '--- SKIP' "$result" || ! grep -q -- '^--- PASS: TestJS' "$result"; then
	echo "the js-libp2p tests did not run" >&2
	exit 1
fi
