"""The Messages and Responses dialects for `model_server`: their histories, checked and in chat form, and streams."""

import json
import re


def require(condition, complaint):
    if not condition:
        raise ValueError(complaint)


def fragments(text):
    width = 3 + len(text) // 40
    return [text[start : start + width] for start in range(0, len(text), width)]


def content_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _blocks(message, kind):
    return [block for block in message["content"] if block["type"] == kind]


def messages_as_chat(body):
    chat = [{"role": "system", "content": content_of({"content": body["system"]})}] if "system" in body else []
    for message in body["messages"]:
        for block in _blocks(message, "tool_result"):
            chat.append({"role": "tool", "tool_call_id": block["tool_use_id"], "content": content_of(block)})
        calls = [_call(use["id"], use["name"], json.dumps(use["input"])) for use in _blocks(message, "tool_use")]
        if calls or not _blocks(message, "tool_result") or content_of(message):
            chat.append({"role": message["role"], "content": content_of(message)})
            chat[-1] |= {"tool_calls": calls} if calls else {}
    return chat


def responses_as_chat(body):
    chat = [{"role": "system", "content": body["instructions"]}] if "instructions" in body else []
    for item in body["input"]:
        kind = item.get("type", "message")
        if kind == "message":
            chat.append({"role": item["role"], "content": content_of(item)})
        elif kind == "function_call_output":
            chat.append({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]})
        elif kind == "function_call":
            if chat[-1]["role"] != "assistant":
                chat.append({"role": "assistant", "content": ""})
            chat[-1].setdefault("tool_calls", []).append(_call(item["call_id"], item["name"], item["arguments"]))
    return chat


def check_messages(body, headers):
    require(headers.get("anthropic-version") and body.get("max_tokens"), "anthropic-version or max_tokens is missing")
    require(body.get("thinking", {}).get("budget_tokens", 0) < body["max_tokens"], "the budget is past max_tokens")
    blocks = [*body.get("system", []), *(block for message in body["messages"] for block in message["content"])]
    require(sum("cache_control" in block for block in blocks) <= 4, "there are over four cache markers")
    require(all(block["text"].strip() for block in blocks if block["type"] == "text"), "a text block is blank")
    ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
    require(len(set(ids)) == len(ids) and all(re.fullmatch(r"[\w-]+", i, re.ASCII) for i in ids), "a call id is bad")
    owed = set()
    for number, message in enumerate(body["messages"]):
        kinds = " ".join(block["type"] for block in message["content"])
        require(message["role"] in ("user", "assistant"), f"message {number} has a bad role")
        require(not re.search("tool_use.*text|text.*tool_result", kinds), f"message {number} is out of order")
        answered = {block["tool_use_id"] for block in _blocks(message, "tool_result")}
        require(answered == owed, f"message {number} must hold the results of {sorted(owed)}")
        owed = {block["id"] for block in _blocks(message, "tool_use")}


def check_responses(body, _headers):
    require(all("strict" in tool for tool in body.get("tools", [])), "a tool leaves `strict` to the server")
    for item, following in zip(body["input"], [*body["input"][1:], {}], strict=True):
        if item.get("type") == "reasoning":
            require(item.get("encrypted_content") or item.get("content"), "reasoning was not stored")
            follows = following.get("type") in ("reasoning", "function_call") or following.get("role") == "assistant"
            require(follows, "reasoning lacks its following item")


def block_events(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def messages_stream(text, calls, finish, used, spent):
    """The events of a reply, and those of its ending. `finish` is in chat's words."""
    events = [{"type": "message_start", "message": {"usage": {"input_tokens": used, "output_tokens": 1}}}]
    if text:
        deltas = ({"type": "text_delta", "text": part} for part in fragments(text))
        events += block_events(0, {"type": "text", "text": ""}, *deltas)
    for index, (call_id, name, arguments) in enumerate(calls, bool(text)):
        deltas = ({"type": "input_json_delta", "partial_json": part} for part in fragments(arguments))
        events += block_events(index, {"type": "tool_use", "id": call_id, "name": name, "input": {}}, *deltas)
    reasons = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
    stop = {"stop_reason": reasons.get(finish, finish)}
    return events, [
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": spent}},
        {"type": "message_stop"},
    ]


def item_events(index, item, delta_type="", text=""):
    opening = {key: value for key, value in item.items() if key not in ("content", "arguments", "encrypted_content")}
    return [
        {"type": "response.output_item.added", "output_index": index, "item": opening},
        *({"type": f"response.{delta_type}.delta", "output_index": index, "delta": part} for part in fragments(text)),
        {"type": "response.output_item.done", "output_index": index, "item": item},
    ]


def message_item(text, **fields):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}], **fields}


def responses_stream(text, calls, finish, used, spent):
    """The events of a reply, and those of its ending. `finish` is in chat's words."""
    events = [{"type": "response.created", "response": {}}]
    if text:
        events += item_events(0, message_item(text), "output_text", text)
    for index, (call_id, name, arguments) in enumerate(calls, bool(text)):
        item = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name}
        events += item_events(index, item | {"arguments": arguments}, "function_call_arguments", arguments)
    response = {"usage": {"input_tokens": used, "output_tokens": spent}}
    if finish in ("stop", "tool_calls"):
        return events, [{"type": "response.completed", "response": response}]
    details = {"reason": "max_output_tokens" if finish == "length" else finish}
    return events, [{"type": "response.incomplete", "response": response | {"incomplete_details": details}}]
