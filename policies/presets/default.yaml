# Beneath every other layer. It has no read rules, because any of them costs the agent the git history.
version: 1
mode: ask
