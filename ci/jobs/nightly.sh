#!/usr/bin/env bash
# nightly.sh: checks and times this checkout, adds the results to the history, and leaves
# summary.md, news.md, slack.json and site/ in $KVGATE_OUT.
# Exits as `kvgate history summary` does.
# The history is the folder $KVGATE_HISTORY, or else the branch $KVGATE_HISTORY_BRANCH of origin.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

night=$(date -u +%F)
history=${KVGATE_HISTORY:-$scratch/history}
branch=${KVGATE_HISTORY_BRANCH:-kvgate-history}
remote=${KVGATE_HISTORY_REMOTE:-origin}
# The build and the kernel need not see it.
webhook=${KVGATE_SLACK_WEBHOOK-}
unset KVGATE_SLACK_WEBHOOK

in_history() {
  git -C "$history" -c user.name=kvgate -c user.email=kvgate@invalid "$@"
}

# The history's worktree shares this clone's credentials.
fetch_history() {
  local listed=0 tip
  git ls-remote --exit-code "$remote" "refs/heads/$branch" >/dev/null || listed=$?
  if ((listed == 2)); then
    tip=$(git -c user.name=kvgate -c user.email=kvgate@invalid \
      commit-tree -m "Start the history" "$(git mktree </dev/null)")
  else
    git fetch --quiet "$remote" "refs/heads/$branch" && tip=$(git rev-parse FETCH_HEAD)
  fi && git worktree add --quiet --detach "$history" "$tip"
}

# Files are named by their content, so another job's push never conflicts with this one's.
push_history() {
  in_history add --all
  in_history diff --cached --quiet && return
  in_history commit --quiet --no-verify -m "Add the results of $night" || return
  for _ in 1 2 3 4 5; do
    in_history push --quiet "$remote" "HEAD:refs/heads/$branch" && return
    in_history pull --quiet --rebase "$remote" "refs/heads/$branch" || return
  done
  return 1
}

mkdir -p "$out"
rm -f "$out"/{check,bench,slack}.json "$out"/{summary,news}.md
[[ ${KVGATE_HISTORY-} ]] || fetch_history || die 3 "could not fetch the branch $branch"

# Whatever goes wrong here, the site is rebuilt, so that it shows the missing night.
trouble=()
if build_in "$PWD"; then
  check "$out/check.json" "$PWD" "${KVGATE_CHECK_SUITE:-nightly}" || trouble+=("check did not run")
  bench "$out/bench.json" "$PWD" "${KVGATE_BENCH_SUITE:-matrix}" || trouble+=("bench did not run")
else
  trouble+=("the kernel does not build")
fi
for file in "$out"/{check,bench}.json; do
  [[ ! -f $file ]] || kvgate history add "$history" "$file" || trouble+=("results were not added")
done
[[ ${KVGATE_HISTORY-} ]] || push_history || trouble+=("the history was not pushed")

reading=("$history" --night "$night")
accepted=${KVGATE_ACKNOWLEDGED:-kvgate-acknowledged.json}
if [[ ${KVGATE_ACKNOWLEDGED-} || -f $accepted ]]; then reading+=(--acknowledged "$accepted"); fi
status=0
kvgate history summary "${reading[@]}" --markdown "$out/summary.md" \
  --news "$out/news.md" --slack "$out/slack.json" || status=$?
kvgate dashboard "${reading[@]}" --out "$out/site" || ((status == 2)) ||
  trouble+=("the site is incomplete")
# The address is a secret, so it stays off the command line.
if [[ $webhook && -s $out/slack.json ]]; then
  curl --config - --fail --silent --show-error --max-time 60 --output /dev/null \
    --header 'Content-Type: application/json' --data-binary "@$out/slack.json" \
    <<<"url = \"$webhook\"" || trouble+=("the news was not posted")
fi
for what in "${trouble[@]}"; do
  printf '\n**Infrastructure: %s.**\n' "$what" | tee -a "$out/summary.md" >&2
  ((status == 1)) || status=3
done
exit "$status"
