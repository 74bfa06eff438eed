# Include from .gitlab-ci.yml, and set the two variables. The runner needs kvgate on its PATH.
# For the nightly job, add a schedule, and let the job token push to the repository.
.kvgate:
  stage: test
  tags: [gpu]
  variables:
    KVGATE_KERNEL: build/my_kernel.so
    KVGATE_BUILD_COMMAND: cmake -S . -B build && cmake --build build
    GIT_DEPTH: "0"
    GIT_SUBMODULE_STRATEGY: recursive

kvgate-merge-request:
  extends: .kvgate
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    # The first is set only where the pipeline runs on the merged result.
    - kvgate-jobs/pull-request.sh "${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"
  after_script:
    # The job's own token cannot write notes. Set this to a project token with the scope `api`.
    - if [ -n "$KVGATE_COMMENT_TOKEN" ]; then kvgate-jobs/comment.py kvgate-out/summary.md; fi
  artifacts:
    when: always
    expose_as: kvgate
    paths: [kvgate-out/]
    reports:
      junit: kvgate-out/*.xml

kvgate-nightly:
  extends: .kvgate
  resource_group: kvgate-nightly
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - kvgate-jobs/nightly.sh
  allow_failure:
    exit_codes: [4] # Only trouble that an earlier night reported.
  artifacts:
    when: always
    paths: [kvgate-out/]

pages:
  stage: deploy
  needs: [kvgate-nightly]
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
      when: always
  script:
    - mv kvgate-out/site public
  artifacts:
    paths: [public]
