# SPDX-License-Identifier: MIT OR Apache-2.0
#
# This has not run on GitHub. docs/guides/ci.md says what has been tested.
name: tests

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        # The runner's own VT-x or AMD-V, and Ubuntu's QEMU.
        engine: [kvm, emulated-kvm]
    env:
      FCLAB_TEST_ENGINE: ${{ matrix.engine }}
      FCLAB_KERNEL_MIRROR: https://cdn.kernel.org/pub/linux/kernel/v6.x
    steps:
      - uses: actions/checkout@v5
      - run: scripts/bench-gate set-up --test
      - run: scripts/bench-gate open-kvm
      - run: .ci/run
