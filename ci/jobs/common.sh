# shellcheck shell=bash
# Settings and steps that the jobs share. They run in the root of the kernel's repository.

die() {
  echo "$(basename "$0"): $2" >&2
  exit "$1"
}

[[ ${KVGATE_KERNEL-} ]] || die 2 "set KVGATE_KERNEL to the kernel's path in the repository"
[[ $KVGATE_KERNEL != /* ]] || die 2 "KVGATE_KERNEL must be relative to the repository's root"
command -v kvgate >/dev/null || die 3 "kvgate is not on the PATH"

device=${KVGATE_DEVICE:-cuda}
workers=${KVGATE_WORKERS:-5}
# shellcheck disable=SC2034 # The jobs use it.
out=$(realpath -m "${KVGATE_OUT:-kvgate-out}")
read -ra check_options <<<"${KVGATE_CHECK_OPTIONS-}"
read -ra bench_options <<<"${KVGATE_BENCH_OPTIONS-}"
read -ra compare_options <<<"${KVGATE_COMPARE_OPTIONS-}"

# The kernel of the checkout at $1. {root} lets an option, such as python=, point into it too.
kernel_in() {
  printf '%s\n' "$1/${KVGATE_KERNEL//\{root\}/"$1"}"
}

build_in() {
  (cd "$1" && bash -eo pipefail -c "${KVGATE_BUILD_COMMAND:-true}")
}

scratch=$(mktemp -d)
clean_up() {
  rm -rf "$scratch"
  git worktree prune
}
trap clean_up EXIT

# Checks commit $1 out in the folder $2.
check_out() {
  git worktree add --quiet --detach "$2" "$1" &&
    git -C "$2" submodule --quiet update --init --recursive
}

# Runs `kvgate ARGUMENT...` with its results in the file $1. Fails only if that left no results:
# findings are for the comparison or the summary to judge. Leaves kvgate's status in $measured.
# shellcheck disable=SC2034 # bisect.sh uses it.
measure() {
  rm -f "$1"
  measured=0
  kvgate "${@:2}" --device "$device" --out "$1" || measured=$?
  [[ -f $1 ]]
}

# check FILE CHECKOUT TARGET...
check() {
  measure "$1" check "${@:3}" --kernel "$(kernel_in "$2")" \
    --commit "$(git -C "$2" rev-parse HEAD)" "${check_options[@]}"
}

# bench FILE CHECKOUT TARGET-OR-OPTION...
bench() {
  measure "$1" bench "${@:3}" --kernel "$(kernel_in "$2")" --workers "$workers" \
    --commit "$(git -C "$2" rev-parse HEAD)" "${bench_options[@]}"
}

# compare_speed FILE OPTION...
compare_speed() {
  kvgate compare "$@" --remeasure $((workers < 16 ? 2 * workers : 32)) --device "$device" \
    "${compare_options[@]}"
}
