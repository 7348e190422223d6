# Copy to .github/workflows/, and put the repo and commit of your copy of agent-box in `uses`.
# The repo's settings must let Actions create pull requests.
name: Fix failing tests

on:
  workflow_dispatch:
  schedule:
    - cron: "17 4 * * 1-5"

permissions:
  contents: write
  pull-requests: write

concurrency: fix-tests

jobs:
  fix:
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
          task: .agent-box/fix-tests.task.yaml
          mode: auto
          branch: agent-box/fix-${{ github.run_id }}-${{ github.run_attempt }}
          args: --time-budget 1800 --cost-budget 5 --deny 'edit(tests/**)'
          message: Fix the failing tests
          post: pull-request
