"""A scripted session on the guest book, so it needs no key. AGENT_BOX_IMAGE may name a Debian image to build on."""

import asyncio
import os
import subprocess
from pathlib import Path

import httpx

from agent_box import Hooks, Session, Settings, events
from agent_box.testing import ScriptedModel, call, say

HERE = Path(__file__).parent
SETTINGS = Settings(repo=HERE, policy_files=[HERE / ".agent-box/policy.yaml"], changes="keep")
SCREENSHOT = "chromium --headless --no-sandbox --screenshot=/tmp/page.png --window-size=640,360 http://web:5000"


def show(event):
    if isinstance(event, events.CallFinished):
        print(event.text.splitlines()[-1])


def look(request):
    (image,) = request.messages[-1].images
    return say(f"I was shown {len(request.read_image(image)):,} bytes of {image.media_type}.")


async def main():
    model = ScriptedModel(
        call("bash", command="/usr/bin/python3 -m pytest -q -p no:cacheprovider"),
        call("bash", command=SCREENSHOT),
        call("read", path="/tmp/page.png"),
        look,
        call("install", packages=["tree"]),
        call("bash", command="tree --noreport .agent-box"),
        say("tree is there."),
    )
    async with Session.create(SETTINGS, Hooks(model=model, subscribers=[show])) as session:
        url = await session.publish("0:5000")
        for prompt in ("Test the app, and look at its page.", "Add tree."):
            result = await session.turn(prompt)
            print(result.status, result.error or result.text)
        async with httpx.AsyncClient(trust_env=False) as client:
            print("From the host:", (await client.post(url, data={"name": "Second guest"})).text)

    model = ScriptedModel(call("bash", command="curl -s http://web:5000"), say("Both guests are still there."))
    async with Session.resume(session.id, hooks=Hooks(model=model, subscribers=[show])) as resumed:
        print((await resumed.turn("Who is in the book?")).status)
        await resumed.close(remove=True)


base = ["--build-arg", f"BASE={name}"] if (name := os.environ.get("AGENT_BOX_IMAGE")) else []
with open(HERE / "postgres.Dockerfile") as recipe:
    subprocess.run(["docker", "build", "-q", "-t", "agent-box-example-postgres", *base, "-"], stdin=recipe, check=True)
asyncio.run(main())
