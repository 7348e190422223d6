name: agent-box
description: Run a coding agent in a container, under the base branch's policy, and keep a bundle and a report.
branding: {icon: box, color: blue}

inputs:
  prompt:
    description: What the agent should do. Give this or `task`.
  task:
    description: A task file in the repo. Like the policy, it is read from the base.
  inputs:
    description: The task's inputs, as a JSON object.
  model:
    description: PROVIDER/NAME. By default, the provider whose key is in the step's `env`.
  base-url:
    description: The provider's address.
  mode:
    description: read-only, ask, edit or auto. By default, the policy's.
  check:
    description: A command that must pass in the sandbox for the run to complete.
  attempts:
    description: Turns in all, while the check or the schema fails.
  best-of:
    description: Run so many sessions, and deliver the smallest change that passes the check.
  output-schema:
    description: A JSON Schema that the last reply must fit, as JSON or as a file. One in the repo is read from the base.
  changes:
    description: apply (the default), keep or branch.
  branch:
    description: The local branch that gets the changes.
  message:
    description: The message of that branch's commit.
  base:
    description: A ref to bring into the sandbox under its own name.
  post:
    description: "`review` posts the findings in `data` on the pull request. `pull-request` pushes the changes and opens one."
  config:
    description: A user's config, as YAML, for providers and prices. Never put outside text here.
  image:
    description: The sandbox's image.
  args:
    description: More flags of `agent-box run`, quoted as in a shell. Never put outside text here.
  repo:
    description: The checkout's folder.
    default: .
  policy-ref:
    description: A branch or tag of `origin`, or a full commit id. By default, a pull request's base, else the workflow's commit.
  github-token:
    description: Used to fetch the policy's commit, and for `post`. agent-box never gets it.
    default: ${{ github.token }}
  artifact-name:
    description: By default, agent-box-SESSION.
  retention-days:
    description: How long to keep the artifact. By default, the repo's setting.

outputs:
  status:
    description: The result's status, or `error` if the run gave no result or `post` failed.
    value: ${{ steps.publish.outputs.status }}
  exit-code:
    description: The exit code of agent-box.
    value: ${{ steps.publish.outputs.exit-code }}
  session:
    description: The session's id.
    value: ${{ steps.publish.outputs.session }}
  text:
    description: The model's last reply. It is outside text, so pass it on through `env`.
    value: ${{ steps.publish.outputs.text }}
  data:
    description: The reply that fitted the schema, as JSON. It is outside text, so pass it on through `env`.
    value: ${{ steps.publish.outputs.data }}
  url:
    description: The address of the review or the pull request that `post` made.
    value: ${{ steps.publish.outputs.url }}
  error:
    description: Why the run did not complete.
    value: ${{ steps.publish.outputs.error }}
  changed:
    description: Whether the agent changed any file, as true or false.
    value: ${{ steps.publish.outputs.changed }}
  changed-files:
    description: A JSON array of paths.
    value: ${{ steps.publish.outputs.changed-files }}
  branch:
    description: The local branch that holds the changes, if one was made.
    value: ${{ steps.publish.outputs.branch }}
  commit:
    description: That branch's commit.
    value: ${{ steps.publish.outputs.commit }}
  cost-usd:
    description: The cost, of all candidates with `best-of`, if the model's price is known.
    value: ${{ steps.publish.outputs.cost-usd }}
  result-file:
    description: The path of the whole result, as JSON.
    value: ${{ steps.publish.outputs.result-file }}
  summary-file:
    description: The path of the summary, as Markdown that is safe to post.
    value: ${{ steps.publish.outputs.summary-file }}
  report-file:
    description: The path of the HTML report.
    value: ${{ steps.publish.outputs.report-file }}
  bundle-file:
    description: The path of the bundle.
    value: ${{ steps.publish.outputs.bundle-file }}
  sarif-file:
    description: The path of a review's findings, as SARIF.
    value: ${{ steps.publish.outputs.sarif-file }}

runs:
  using: composite
  steps:
    - id: install
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/action/install.sh"

    # With exec, a cancellation's signal reaches the script. In its own folder, no file in the checkout can stand in
    # for a module.
    - id: run
      shell: bash
      run: cd "$ACTION_FOLDER" && exec venv/bin/python -Es -m action.run
      env:
        ACTION_FOLDER: ${{ steps.install.outputs.folder }}
        ACTION_PROMPT: ${{ inputs.prompt }}
        ACTION_TASK: ${{ inputs.task }}
        ACTION_INPUTS: ${{ inputs.inputs }}
        ACTION_MODEL: ${{ inputs.model }}
        ACTION_BASE_URL: ${{ inputs.base-url }}
        ACTION_MODE: ${{ inputs.mode }}
        ACTION_CHECK: ${{ inputs.check }}
        ACTION_ATTEMPTS: ${{ inputs.attempts }}
        ACTION_BEST_OF: ${{ inputs.best-of }}
        ACTION_CHANGES: ${{ inputs.changes }}
        ACTION_BRANCH: ${{ inputs.branch }}
        ACTION_MESSAGE: ${{ inputs.message }}
        ACTION_BASE: ${{ inputs.base }}
        ACTION_OUTPUT_SCHEMA: ${{ inputs.output-schema }}
        ACTION_POST: ${{ inputs.post }}
        ACTION_CONFIG: ${{ inputs.config }}
        ACTION_IMAGE: ${{ inputs.image }}
        ACTION_ARGS: ${{ inputs.args }}
        ACTION_REPO: ${{ inputs.repo }}
        ACTION_POLICY_REF: ${{ inputs.policy-ref }}
        ACTION_GITHUB_TOKEN: ${{ inputs.github-token }}

    - id: post
      if: inputs.post != ''
      shell: bash
      run: cd "$ACTION_FOLDER" && exec venv/bin/python -Es -m action.post
      env:
        ACTION_FOLDER: ${{ steps.install.outputs.folder }}
        ACTION_POST: ${{ inputs.post }}
        ACTION_MESSAGE: ${{ inputs.message }}
        ACTION_REPO: ${{ inputs.repo }}
        ACTION_GITHUB_TOKEN: ${{ inputs.github-token }}

    - id: publish
      if: always() && steps.install.outcome == 'success'
      shell: bash
      run: cd "$ACTION_FOLDER" && exec venv/bin/python -Es -m action.publish
      env:
        ACTION_FOLDER: ${{ steps.install.outputs.folder }}

    - if: always() && steps.publish.outputs.session != ''
      uses: actions/upload-artifact@v6
      with:
        name: ${{ inputs.artifact-name || format('agent-box-{0}', steps.publish.outputs.session) }}
        path: ${{ steps.install.outputs.folder }}/artifact
        retention-days: ${{ inputs.retention-days }}
