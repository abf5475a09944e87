#!/usr/bin/env bash
# Runs the ledger's tests on a throwaway PostgreSQL server on loopback.
set -euo pipefail

readonly bin=/usr/lib/postgresql/15/bin
if [[ ! -x $bin/initdb ]]; then
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends postgresql-15
fi

dir=$(mktemp -d)
# PostgreSQL refuses to run as root.
as_owner() { if ((EUID == 0)); then (cd "$dir" && runuser -u postgres -- "$@"); else "$@"; fi; }
((EUID != 0)) || chown postgres "$dir"
trap 'as_owner "$bin/pg_ctl" stop --silent -D "$dir/data" -m immediate || true; rm -rf "$dir"' EXIT

password=$RANDOM$RANDOM$RANDOM
echo "$password" >"$dir/password"
as_owner "$bin/initdb" -D "$dir/data" -U missive --auth scram-sha-256 --pwfile "$dir/password" -E UTF8 --no-locale --no-sync >/dev/null
for attempt in 1 2 3 4 5; do # a port may be taken
	port=$((20000 + RANDOM % 10000))
	as_owner "$bin/pg_ctl" start --silent -D "$dir/data" -l "$dir/log" -o "-h 127.0.0.1 -p $port -k $dir -N 300" && break
	((attempt < 5)) || { cat "$dir/log" >&2 && exit 1; }
done

export MISSIVE_TEST_POSTGRES="postgres://missive:$password@127.0.0.1:$port/postgres?sslmode=disable"
status=0
go test -count 1 -v -run "/postgres" "$@" ./ilp/... >"$dir/result" 2>&1 || status=$?
grep -v '^=== ' "$dir/result"
((status == 0)) || exit "$status"
if grep -q -- '--- SKIP: .*/postgres' "$dir/result" || ! grep -q -- '--- PASS: .*/postgres' "$dir/result"; then
	echo "the PostgreSQL tests did not run" >&2
	exit 1
fi
