# Copy to .github/workflows/, and set `kernel` and `build`.
name: kvgate pull request
on: pull_request
permissions:
  contents: read
concurrency:
  group: kvgate-${{ github.ref }}
  cancel-in-progress: true
jobs:
  # Require this check. GitHub counts a skipped job as passed, so `measure` alone would let a fork's
  # pull request through untested.
  gate:
    if: ${{ always() }}
    needs: measure
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - env:
          RESULT: ${{ needs.measure.result }}
        run: |
          if [ "$RESULT" = skipped ]; then
            echo "::error::kvgate did not test this fork. Review it, then push it to a branch here."
          fi
          [ "$RESULT" = success ]
  measure:
    # A fork's code does not get to run on your own GPU machine.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux]
    timeout-minutes: 60
    permissions:
      contents: read
      pull-requests: write # For the comment.
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          submodules: recursive
      - uses: ./kvgate-jobs
        with:
          job: pull-request
          kernel: build/my_kernel.so
          build: cmake -S . -B build && cmake --build build
          install: ${{ vars.KVGATE_REQUIREMENT }}
      - if: ${{ !cancelled() }}
        continue-on-error: true
        env:
          KVGATE_COMMENT_TOKEN: ${{ github.token }}
        run: kvgate-jobs/comment.py kvgate-out/summary.md
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: kvgate
          path: kvgate-out
