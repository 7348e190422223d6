def system_prompt(run):
    return run.server.requests[0].body["messages"][0]["content"]


def skill(description):
    return f"---\ndescription: {description}\n---\nSteps.\n"
