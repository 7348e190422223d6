"""Runs a script that you don't trust, with no model and no session."""

import asyncio

from agent_box import Sandbox

SCRIPT = """
import sys
total = sum(map(int, sys.stdin))
open("total.txt", "w").write(str(total))
print("added up")
"""


async def main() -> None:
    async with Sandbox.open(memory="512m") as box:
        await box.write("add.py", SCRIPT)
        ran = await box.run(["python3", "add.py"], input="20\n22\n", timeout=30)
        print(ran.exit_code, ran.stdout.strip(), (await box.read("total.txt")).decode())


if __name__ == "__main__":
    asyncio.run(main())
