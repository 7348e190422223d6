# Copy to .agent-box/. The prompt is yours to change; `post: review` needs the schema's keys.
inputs:
  base: {default: main, description: The branch that the change is for}
steps:
  - id: diff
    # Output is read as a terminal shows it, where a control character could hide the code around it.
    run: |
      set -o pipefail
      git -c core.quotePath=false diff "$INPUT_BASE...HEAD" | sed 's/\r$//' | tr '\000-\010\013-\037' '?'
  - agent: |
      Review this change to {{ base }} {{ diff.output }}
      If the diff was cut, read the rest. Read the code around the change, and its callers, before you judge it.
      Report what the change breaks or leaves out: bugs, security holes, lost data and missing tests. Leave out
      matters of taste, and whatever you could not confirm. No findings is a good answer.
      Take line numbers from the files as they are now.
    schema:
      type: object
      required: [summary, findings]
      additionalProperties: false
      properties:
        summary: {type: string, maxLength: 2000, description: Your verdict in two or three sentences}
        findings:
          type: array
          maxItems: 50
          items:
            type: object
            required: [file, line, severity, message]
            additionalProperties: false
            properties:
              file: {type: string, minLength: 1, description: The path from the top of the repo}
              line: {type: integer, minimum: 1, description: A changed line where possible}
              end_line: {type: [integer, "null"], minimum: 1, description: The last line if there are several}
              severity:
                enum: [error, warning, note]
                description: An error must be fixed before merging, a warning should be, and a note may be
              message: {type: string, minLength: 1, maxLength: 2000, description: What goes wrong and when}
              suggestion:
                type: [string, "null"]
                description: >-
                  Null unless you have a whole fix. The exact code that replaces the lines, indented, with no fence.
                  An empty string deletes them
