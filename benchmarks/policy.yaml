# Every call and every change is judged against these rules.
mode: auto
allow: ["bash(pytest *)", "bash(git diff *)", "edit(docs/**)"]
ask: ["bash(git commit *)", "edit(*.lock)"]
deny: ["bash(git push *)", "bash(sudo *)", "edit(migrations/**)"]
limits: {steps: 100000, tokens: 1000000000}
