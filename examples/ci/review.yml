# Copy to .github/workflows/, and put the repo and commit of your copy of agent-box in `uses`.
name: Review

on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: review-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  review:
    # A run for a fork or for Dependabot gets none of the repo's secrets, and so no model.
    if: github.event.pull_request.head.repo.full_name == github.repository && github.actor != 'dependabot[bot]'
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          ref: ${{ github.event.pull_request.head.sha }} # comments go by its line numbers
          fetch-depth: 0
          persist-credentials: false

      - id: agent
        uses: OWNER/agent-box@COMMIT
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        with:
          task: .agent-box/review.task.yaml
          base: origin/${{ github.base_ref }}
          inputs: |
            {"base": ${{ toJSON(format('origin/{0}', github.base_ref)) }}}
          mode: read-only
          args: --time-budget 900 --cost-budget 2
          post: review
