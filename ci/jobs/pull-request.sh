#!/usr/bin/env bash
# pull-request.sh BASE: may the kernel in this checkout replace the one at commit BASE?
# Leaves summary.md, JUnit files and results in $KVGATE_OUT, and exits as `kvgate compare` does.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

commit=$(git rev-parse --quiet --verify --end-of-options "${1-}^{commit}") ||
  die 2 "give the base commit; '${1-}' is not one in this clone"
base=$scratch/base
mkdir -p "$out"
rm -f "$out"/{summary,check,bench}.md "$out"/{check,bench}.xml "$out"/{base,head,bench}.json

give_up() {
  echo "### Gate undecided: $1" >>"$out/summary.md"
  die 3 "$1"
}

build_in "$PWD" || give_up "the head does not build"
check_out "$commit" "$base" || give_up "the base could not be checked out"
build_in "$base" || give_up "the base does not build"

# suites_of ARRAY SUITE. If the change edits the suite's file, both builds run the base's cases too,
# so that taking a case out hides nothing.
suites_of() {
  local -n suites=$1
  suites=("$2")
  if [[ -f $base/$2 ]] && ! cmp -s "$base/$2" "$2"; then suites+=("$base/$2"); fi
}
declare -a check_suites bench_suites
suites_of check_suites "${KVGATE_CHECK_SUITE:-gate}"
suites_of bench_suites "${KVGATE_BENCH_SUITE:-board}"

if [[ ! -e $base/${KVGATE_KERNEL%%[:,]*} ]]; then
  status=0
  kvgate check "${check_suites[@]}" --kernel "$(kernel_in "$PWD")" --device "$device" \
    "${check_options[@]}" --out "$out/head.json" --junit "$out/check.xml" || status=$?
  echo "### The base has no such kernel; kvgate check exited with $status" >"$out/summary.md"
  exit "$status"
fi

check "$out/base.json" "$base" "${check_suites[@]}" ||
  give_up "the base's kernel could not be checked"
check "$out/head.json" "$PWD" "${check_suites[@]}" ||
  give_up "the head's kernel could not be checked"
right=0
kvgate compare "$out/base.json" "$out/head.json" \
  --markdown "$out/check.md" --junit "$out/check.xml" || right=$?
[[ -f $out/check.md ]] || give_up "the checks could not be compared"
{ echo "## Correctness" && cat "$out/check.md"; } >"$out/summary.md"
# A wrong kernel's speed is of no interest.
((right != 1)) || exit 1

bench "$out/bench.json" "$PWD" "${bench_suites[@]}" --against "$(kernel_in "$base")" ||
  give_up "the kernels could not be timed"
fast=0
compare_speed "$out/bench.json" --markdown "$out/bench.md" --junit "$out/bench.xml" || fast=$?
[[ -f $out/bench.md ]] || give_up "the times could not be compared"
{ echo "## Speed" && cat "$out/bench.md"; } >>"$out/summary.md"
exit $((fast ? fast : right))
