name: kvgate
description: Checks and times a decode kernel, for a pull request or for the nightly dashboard.
inputs:
  job:
    description: pull-request or nightly
    required: true
  kernel:
    description: The kernel's path in the repository, with any :NAME and options
    required: true
  build:
    description: A shell command that builds the kernel in the current checkout
    default: ""
  install:
    description: What pip installs kvgate from. Leave it empty if the runner has kvgate.
    default: ""
  device:
    description: cuda, cuda:N or cpu
    default: cuda
  base:
    description: The commit to compare a pull request with. The default is what it was merged into.
    default: HEAD^1
runs:
  using: composite
  steps:
    # Inputs reach the shell as variables, never as part of its script.
    - if: inputs.install != ''
      shell: bash
      env:
        REQUIREMENT: ${{ inputs.install }}
      run: |
        python3 -m venv --system-site-packages "$RUNNER_TEMP/kvgate"
        "$RUNNER_TEMP/kvgate/bin/pip" install --quiet "$REQUIREMENT"
        echo "$RUNNER_TEMP/kvgate/bin" >>"$GITHUB_PATH"
    - shell: bash
      env:
        JOB: ${{ inputs.job }}
        BASE: ${{ inputs.base }}
        KVGATE_KERNEL: ${{ inputs.kernel }}
        KVGATE_BUILD_COMMAND: ${{ inputs.build }}
        KVGATE_DEVICE: ${{ inputs.device }}
      run: |
        summary=${KVGATE_OUT:-kvgate-out}/summary.md
        status=0
        "$GITHUB_ACTION_PATH/$JOB.sh" "$BASE" || status=$?
        if [[ -f $summary ]]; then cat "$summary" >>"$GITHUB_STEP_SUMMARY"; fi
        # Trouble that an earlier night reported warns, and leaves red for what is new.
        if ((status == 4)); then echo "::warning::kvgate: ongoing trouble"; else exit "$status"; fi
