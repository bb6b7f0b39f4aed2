# SPDX-License-Identifier: MIT OR Apache-2.0
#
# This has not run on GitHub. docs/guides/ci.md says what has been tested.
name: benchmarks

on:
  pull_request:
  # A pull request can read the caches of main, and not those of other branches.
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: benchmarks-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    # Ubuntu has no Linux 6.12 source. --privileged passes /dev/kvm on where there is one, while
    # --device would keep the job from starting where there is none.
    container:
      image: debian:12
      options: --privileged --init
    steps:
      - name: Install Git
        run: |
          apt-get update -q
          apt-get install -qy --no-install-recommends git ca-certificates zstd
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
      # A pull request is checked out as a merge, whose first parent is the branch that it goes to.
      - uses: ./.github/actions/bench
        with:
          base: ${{ github.event_name == 'pull_request' && 'HEAD^' || github.event.before }}
