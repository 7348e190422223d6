"""Asks the user of an editor whether to trust a repo's policy.

It is asked by a form and never as a permission, since editors can be set to grant every permission unseen.
"""

from collections.abc import Callable
from typing import TypeVar

from acp import RequestError, schema
from acp.interfaces import Client
from pydantic import ValidationError

from agent_box.policies.errors import PolicyError
from agent_box.runner.integrations.acp.wire import request_id

T = TypeVar("T")
Confirm = Callable[[str], bool]


async def with_trust(open_session: Callable[[Confirm], T], client: Client | None) -> T:
    """Opens a session, after asking `client` for trust if need be. A refusal lists what the policy widens."""
    asked: list[str] = []

    def note(details: str) -> bool:
        asked.append(details)
        return False

    try:
        return open_session(note)
    except PolicyError as error:
        if not asked:
            raise
        if not (client and await _trusts(client, asked[0])):
            widenings = asked[0].partition("\n")[2]
            raise PolicyError(f"{error}\n{widenings}") from None
    return open_session(lambda details: details == asked[0])  # or it has changed while the user read it


async def _trusts(client: Client, details: str) -> bool:
    box = schema.ElicitationBooleanPropertySchema(title="Trust this policy", default=False)
    form = schema.ElicitationSchema(type="object", properties={"trust": box}, required=["trust"])
    mode = schema.ElicitationFormRequestMode(request_id=request_id.get(), requested_schema=form)
    try:
        response = await client.create_elicitation(message=details, mode=mode)
    except (RequestError, ValidationError, ConnectionError):
        return False
    return isinstance(response, schema.AcceptElicitationResponse) and (response.content or {}).get("trust") is True
