# Copy this file and notes_server.py to the top of a repo, then:
#   agent-box run --policy policy.yaml "Note that the release is on Friday."
mcp:
  notes: {command: python3, args: [notes_server.py]}
allow: ["mcp(notes.add)"]
