# SPDX-License-Identifier: MIT OR Apache-2.0
#
# This has not run on GitLab. docs/guides/ci.md says what has been tested.
.job:
  image: debian:12
  timeout: 2h
  interruptible: true
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

tests:
  extends: .job
  script:
    - .ci/run

benchmarks:
  extends: .job
  variables:
    # GitLab caches only what is in the project's folder.
    FCLAB_CACHE: $CI_PROJECT_DIR/.fclab-cache
  cache:
    key: fclab-kernel
    paths: [.fclab-cache/images]
    when: always
  before_script:
    - apt-get update -q && apt-get install -qy --no-install-recommends git ca-certificates
    - scripts/bench-gate set-up
    - scripts/bench-gate open-kvm
  script:
    # A pipeline for merged results has the target's commit, and one for the branch has its fork point.
    - base=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-${CI_MERGE_REQUEST_DIFF_BASE_SHA:-$CI_COMMIT_BEFORE_SHA}}
    - scripts/bench-gate run "$base"
  artifacts:
    when: always
    expose_as: benchmarks
    paths: [bench-out/]
