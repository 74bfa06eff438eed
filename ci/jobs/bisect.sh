#!/usr/bin/env bash
# bisect.sh GOOD BAD CASE-ID [CHECK]: finds the commit at which that case began to fail, or else
# became slower than at GOOD. It works in checkouts of its own.
set -euo pipefail
self=$(realpath "$0")
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$self")/common.sh"

# Each of these judges the checkout in the current folder, as `git bisect run` wants it:
# 0 is good, 1 is bad, and 125 is "cannot tell".

# failure CASE-ID [CHECK]. A commit is good only if every try passes.
failure() {
  for ((try = 0; try < ${KVGATE_TRIES:-3}; try++)); do
    check "$scratch/step.json" "$PWD" "$1" ${2:+--check "$2"} || return 125
    ((measured == 0)) || return $((measured == 1 ? 1 : 125))
  done
}

# slowdown CASE-ID GOOD-CHECKOUT. A commit with a wrong answer has no time.
slowdown() {
  bench "$scratch/step.json" "$PWD" "$1" --against "$(kernel_in "$2")" && ((measured == 0)) ||
    return 125
  local status=0
  compare_speed "$scratch/step.json" --strict || status=$?
  return $((status < 2 ? status : 125))
}

if [[ ${1-} == --step ]]; then
  git submodule --quiet update --init --recursive && build_in "$PWD" || exit 125
  case $2 in
    failure) failure "${@:3}" ;;
    slowdown) slowdown "${@:3}" ;;
  esac
  exit
fi

(($# == 3 || $# == 4)) || die 2 "usage: bisect.sh GOOD BAD CASE-ID [CHECK]"
good=$(git rev-parse --verify --end-of-options "$1^{commit}") || die 2 "no commit $1"
bad=$(git rev-parse --verify --end-of-options "$2^{commit}") || die 2 "no commit $2"
check_out "$good" "$scratch/good"
check_out "$bad" "$scratch/search"
build_in "$scratch/good" || die 3 "$1 does not build"
build_in "$scratch/search" || die 3 "$2 does not build"

# judged CHECKOUT STATUS STEP...: does the step give that status there?
judged() {
  local status=0
  (cd "$1" && "${@:3}") || status=$?
  ((status == $2))
}

step=(failure "$3" "${4-}")
if ! { judged "$scratch/search" 1 "${step[@]}" && judged "$scratch/good" 0 "${step[@]}"; }; then
  (($# == 3)) || die 3 "$4 is not shown to fail at $bad and pass at $good here"
  step=(slowdown "$3" "$scratch/good")
  judged "$scratch/search" 1 "${step[@]}" ||
    die 3 "$bad is not shown to fail, or to be slower than $good, here"
fi
git -C "$scratch/search" bisect start "$bad" "$good"
git -C "$scratch/search" bisect run "$self" --step "${step[@]}"
