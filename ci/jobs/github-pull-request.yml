# Copy to .github/workflows/, and set `kernel` and `build`.
name: kvgate pull request
on: pull_request
permissions:
  contents: read
concurrency:
  group: kvgate-${{ github.ref }}
  cancel-in-progress: true
jobs:
  gate:
    # A fork's code does not get to run on your own GPU machine.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux]
    timeout-minutes: 60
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
        uses: actions/upload-artifact@v4
        with:
          name: kvgate
          path: kvgate-out
