"""Which tools only read, and how many of their calls run at a time."""

READING_TOOLS = ("read", "grep", "glob")  # all that a subagent is offered
CONCURRENT_TOOLS = (*READING_TOOLS, "delegate")  # whose calls run together if they follow each other in a reply
READS_AT_ONCE = 8
SUBAGENTS_AT_ONCE = 8
SUBAGENTS_IN_A_REPLY = 32
