# Copy to .github/workflows/, set `kernel` and `build`, and let Actions publish the Pages site.
name: kvgate nightly
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
concurrency: kvgate-nightly
permissions: {}
jobs:
  measure:
    runs-on: [self-hosted, linux]
    timeout-minutes: 240
    permissions:
      contents: write # For the branch kvgate-history.
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: recursive
      - uses: ./kvgate-jobs
        env:
          KVGATE_SLACK_WEBHOOK: ${{ secrets.KVGATE_SLACK_WEBHOOK }}
        with:
          job: nightly
          kernel: build/my_kernel.so
          build: cmake -S . -B build && cmake --build build
          install: ${{ vars.KVGATE_REQUIREMENT }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-pages-artifact@v3
        with:
          path: kvgate-out/site
  publish:
    # A red night is when the site is needed most.
    if: ${{ !cancelled() }}
    needs: measure
    runs-on: ubuntu-latest
    permissions:
      id-token: write
      pages: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
