#!/usr/bin/env bash
# Sets the whole process of `stowage simulate` on a dump against parsing that dump into a serde_json::Value.
# Usage: benches/dump.sh [NODES]...   There are 30 pods a node. It needs GNU time.
set -euo pipefail
cd "$(dirname "$0")/.."
if [[ -z ${BIN_DIR:-} ]]; then
    cargo build --quiet --release --workspace --locked --bin stowage --bin dump
    BIN_DIR=target/release
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Prints the seconds, the CPU seconds and the peak MiB of the quickest of some runs.
measure() {
    for _ in $(seq "${RUNS:-3}"); do
        command time -o "$scratch/time" -f '%e %U %S %M' "$@" >/dev/null
        awk '{ printf "%.2f | %.2f | %d\n", $1, $2 + $3, $4 / 1024 }' "$scratch/time"
    done | sort -n | sed -n 1p
}

echo '| Nodes | Format | File MiB | simulate s | simulate CPU s | simulate MiB | Value s | Value CPU s | Value MiB |'
echo '| --- | --- | --- | --- | --- | --- | --- | --- | --- |'
for nodes in "${@:-5000}"; do
    for format in ${FORMATS:-json indented yaml}; do
        "$BIN_DIR/dump" "$format" "$nodes" >"$scratch/dump"
        parsed='- | - | -'
        if [[ $format != yaml ]] && ((nodes <= 5000)); then parsed=$(measure "$BIN_DIR/dump" parse "$scratch/dump"); fi
        simulated=$(measure "$BIN_DIR/stowage" simulate -f "$scratch/dump" -o json)
        echo "| $nodes | $format | $(($(wc -c <"$scratch/dump") >> 20)) | $simulated | $parsed |"
    done
done
