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
      - uses: actions/checkout@v4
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

      # The branch is pushed without being checked out, so nothing that the agent wrote runs in this job.
      - name: Open a pull request
        if: steps.agent.outputs.branch != ''
        env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: ${{ steps.agent.outputs.branch }}
          SUMMARY: ${{ steps.agent.outputs.summary-file }}
        run: |
          gh auth setup-git
          git push origin "refs/heads/$BRANCH"
          gh pr create --base "$GITHUB_REF_NAME" --head "$BRANCH" --title "Fix the failing tests" --body-file "$SUMMARY"
