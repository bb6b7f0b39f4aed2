# SPDX-License-Identifier: MIT OR Apache-2.0
#
# This has not run on GitHub. docs/guides/ci.md says what has been tested.
name: fclab benchmarks
description: Measures a base commit and the work tree in one job, and fails on a regression

inputs:
  base:
    description: The commit to compare with. If it is empty, there is only a report.
    required: true
  arguments:
    description: >-
      The arguments of `fclab bench run`, separated by spaces, with no quotes. The log shows them,
      so pass a secret as `--env NAME`, and set NAME in the step's env.
    default: --quick
  build:
    description: A shell command to run in both trees first
    default: ''
  rounds:
    description: How many times each side repeats the noisy benchmarks. Judging times takes 5, and auto is 10.
    default: auto
  threshold:
    description: The smallest change in a time, not an emulated one, that counts as a regression
    default: 10%
  artifact:
    description: The name of the artifact that holds the results and reports
    default: benchmarks

runs:
  using: composite
  steps:
    - id: set-up
      shell: bash
      run: |
        gate=$GITHUB_ACTION_PATH/../../../scripts/bench-gate
        "$gate" set-up
        "$gate" open-kvm
        {
          echo "key=$("$gate" cache-key)"
          echo "cache=$RUNNER_TEMP/fclab-cache"
          echo "out=$(mktemp -d -p "$RUNNER_TEMP")"
        } >>"$GITHUB_OUTPUT"

    - id: restore
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.set-up.outputs.cache }}/images
        key: ${{ steps.set-up.outputs.key }}
        restore-keys: fclab-kernel-

    # Inputs reach the shell as variables, so that none is run as code.
    - shell: bash
      env:
        FCLAB_CACHE: ${{ steps.set-up.outputs.cache }}
        OUT: ${{ steps.set-up.outputs.out }}
        BASE: ${{ inputs.base }}
        ARGUMENTS: ${{ inputs.arguments }}
        BUILD: ${{ inputs.build }}
        ROUNDS: ${{ inputs.rounds }}
        THRESHOLD: ${{ inputs.threshold }}
      run: |
        read -ra arguments <<<"${ARGUMENTS//$'\n'/ }"
        "$GITHUB_ACTION_PATH/../../../scripts/bench-gate" run -o "$OUT" --build "$BUILD" \
          --rounds "$ROUNDS" --threshold "$THRESHOLD" "$BASE" -- "${arguments[@]}"

    # A failed gate has still built its kernels, and its report is the one that people want.
    - if: ${{ !cancelled() && steps.restore.outcome == 'success' && steps.restore.outputs.cache-hit != 'true' }}
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.set-up.outputs.cache }}/images
        key: ${{ steps.set-up.outputs.key }}

    - if: ${{ !cancelled() && steps.set-up.outcome == 'success' }}
      uses: actions/upload-artifact@v6
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.set-up.outputs.out }}
