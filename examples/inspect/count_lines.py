"""An Inspect task whose commands run in agent-box's sandbox.

inspect eval examples/inspect/count_lines.py --model PROVIDER/NAME
"""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash


@task
def count_lines() -> Task:
    sample = Sample(
        input="How many lines does fruit.txt have?",
        target="3",
        files={"basket.txt": "apple\npear\napple\nplum\n"},
        setup="#!/bin/bash\nsort -u basket.txt > fruit.txt\n",
    )
    return Task([sample], solver=[use_tools(bash(timeout=30)), generate()], scorer=includes(), sandbox="agent-box")
