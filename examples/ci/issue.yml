# Copy to .github/workflows/, and put the repo and commit of your copy of agent-box in `uses`.
# The repo's settings must let Actions create pull requests.
name: Resolve an issue

on:
  issues:
    types: [labeled]

permissions:
  contents: write
  issues: read
  pull-requests: write

jobs:
  resolve:
    # The triage role can label too, so the Action checks that the labeller has write access.
    if: github.event.label.name == 'agent-box'
    concurrency: issue-${{ github.event.issue.number }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - id: agent
        uses: OWNER/agent-box@COMMIT
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        with:
          task: .agent-box/issue.task.yaml
          inputs: |
            {"title": ${{ toJSON(github.event.issue.title) }}, "body": ${{ toJSON(github.event.issue.body || '') }}}
          mode: auto
          branch: agent-box/issue-${{ github.event.issue.number }}-${{ github.run_id }}-${{ github.run_attempt }}
          args: --time-budget 1800 --cost-budget 5
          post: pull-request
