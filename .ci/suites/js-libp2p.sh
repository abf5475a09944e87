#!/usr/bin/env bash
# Runs Missive against js-libp2p 2 and 3, over TCP, WebSocket and QUIC, with each side dialling.
set -euo pipefail

if ! command -v npm >/dev/null; then
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends nodejs npm
fi
if ! node --experimental-websocket -e ''; then
	echo "js-libp2p 3 needs Node.js 20.10 or later, not $(node --version)" >&2
	exit 1
fi
for version in v2 v3; do
	(cd "interop/js-libp2p/$version" && npm ci --ignore-scripts --no-audit --no-fund --loglevel error)
done

result=$(mktemp)
trap 'rm -f "$result"' EXIT
MISSIVE_JS_LIBP2P=1 go test -count 1 -parallel 4 -v -run '^TestJS' ./interop | tee "$result"
if grep -q -- '--- SKIP' "$result" || ! grep -q -- '^--- PASS: TestJS' "$result"; then
	echo "the js-libp2p tests did not run" >&2
	exit 1
fi
