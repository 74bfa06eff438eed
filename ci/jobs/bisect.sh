#!/usr/bin/env bash
# bisect.sh GOOD BAD CASE-ID: finds the commit at which that case became slower than at GOOD.
# It works in checkouts of its own, and times each commit in turn with GOOD.
set -euo pipefail
self=$(realpath "$0")
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$self")/common.sh"

# What `git bisect run` calls: 0 is good, 1 is bad, and 125 is "cannot tell".
if [[ ${1-} == --step ]]; then
  git submodule --quiet update --init --recursive && build_in "$PWD" &&
    bench "$scratch/step.json" "$PWD" "$3" --against "$(kernel_in "$2")" || exit 125
  read -ra compare_options <<<"${KVGATE_COMPARE_OPTIONS-}"
  status=0
  compare_speed "$scratch/step.json" --strict "${compare_options[@]}" || status=$?
  exit $((status < 2 ? status : 125))
fi

(($# == 3)) || die 2 "usage: bisect.sh GOOD BAD CASE-ID"
good=$(git rev-parse --verify --end-of-options "$1^{commit}") || die 2 "no commit $1"
bad=$(git rev-parse --verify --end-of-options "$2^{commit}") || die 2 "no commit $2"
check_out "$good" "$scratch/good"
check_out "$bad" "$scratch/search"
build_in "$scratch/good" || die 3 "$1 does not build"

search() {
  cd "$scratch/search"
  local status=0
  "$self" --step "$scratch/good" "$1" || status=$?
  ((status == 1)) || die 3 "$bad is not shown to be slower than $good here"
  git bisect start "$bad" "$good"
  git bisect run "$self" --step "$scratch/good" "$1"
}
(search "$3")
