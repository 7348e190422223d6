# Copy to .agent-box/, and put in your own test command.
inputs:
  title: {description: The issue's title}
  body: {default: "", description: The issue's text}
steps:
  - agent: |
      Make the change that this issue asks for. Its title: {{ title }} Its text: {{ body }}
      Add a test that fails without your change. Leave alone what the issue does not need, and whatever it asks for
      that is not a change to this repo. If it is too unclear to act on, change nothing and say why.
    check: python3 -m unittest
    attempts: 3
    schema:
      type: object
      required: [title, description]
      additionalProperties: false
      properties:
        title:
          type: string
          minLength: 1
          maxLength: 72
          description: The subject of the commit and the pull request. Say what the change does, in the imperative
        description:
          type: string
          maxLength: 4000
          description: For the reviewer, in short paragraphs. What was wrong, what you changed, and how you tested it
