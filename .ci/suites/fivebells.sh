#!/usr/bin/env bash
# Runs the published Five Bells clients, of 2017 and of 2016, against missive ledger, and then the
# ilp library and npm's connector against missive connector.
# Arguments replace those runs with one of check.js: fivebells.sh --bench 5
set -euo pipefail

if ! command -v npm >/dev/null; then
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends nodejs npm
fi
(cd interop/fivebells && npm ci --ignore-scripts --no-audit --no-fund --loglevel error)

dir=$(mktemp -d)
trap 'kill "${ledger:-}" 2>/dev/null && wait; rm -rf "$dir"' EXIT
go build -o "$dir/missive" ./cmd/missive
export MISSIVE_ADMIN_PASSWORD=$RANDOM$RANDOM$RANDOM
mkfifo "$dir/out"
"$dir/missive" ledger --db "$dir/ledger.db" --http 127.0.0.1:0 \
	--prefix example.red. --currency USD --scale 2 --connector connie >"$dir/out" &
ledger=$!
exec 3<"$dir/out"
read -r -t 60 url <&3

check() { node interop/fivebells/check.js "$url" admin "$MISSIVE_ADMIN_PASSWORD" "$@"; }

if (($#)); then
	check "$@"
	exit
fi
for client in "--client 15" "--client 9 --cc" "--client 9"; do
	# shellcheck disable=SC2086 # several words
	check $client | tee "$dir/result"
	grep -q '^23 passed, 0 failed' "$dir/result"
done
node interop/fivebells/payments.js "$dir/missive" "$dir" | tee "$dir/result"
grep -q '^21 passed, 0 failed' "$dir/result"
