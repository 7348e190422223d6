# For a job that nobody watches: no questions, and budgets that end a run which has lost its way.
# It sets no cost limit, because that needs a model with a known price.
version: 1
mode: auto
limits:
  steps: 200
  tokens: 10000000
  seconds: 3600
