# Add to .gitlab-ci.yml. It needs a runner that allows Docker-in-Docker, and the model's key as a masked variable.
review:
  image: python:3.13
  services:
    - name: docker:28-dind
      alias: docker
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  timeout: 20 minutes
  variables:
    AGENT_BOX_SOURCE: git+https://git.example.com/tools/agent-box.git@COMMIT
    AGENT_BOX_HOME: /tmp/agent-box
    DOCKER_HOST: tcp://docker:2376
    DOCKER_TLS_CERTDIR: /certs
    DOCKER_CERT_PATH: /certs/client
    DOCKER_TLS_VERIFY: "1"
    GIT_DEPTH: "0"
  before_script:
    - pip install --quiet "$AGENT_BOX_SOURCE"
  script:
    - git fetch --no-tags origin "refs/heads/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
    - base=$(git rev-parse FETCH_HEAD)
    - >-
      agent-box run --policy-ref "$base" --base FETCH_HEAD --mode read-only --time-budget 900
      "Review the change that 'git diff FETCH_HEAD...HEAD' shows. Report bugs, the gravest first."
  # This runs after a failure too.
  after_script:
    - agent-box report last -o agent-box-report.html
    - agent-box export last -o agent-box.bundle
  artifacts:
    when: always
    expire_in: 2 weeks
    paths: [agent-box-report.html, agent-box.bundle]
