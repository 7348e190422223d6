"""The words in which servers complain, as patterns for an error's message and codes in lower case."""


def _any(*patterns: str) -> str:
    return "|".join(patterns)


NO_CREDIT = _any(
    r"insufficient[_ ](quota|balance|credits?|funds)",
    r"credit.balance.{0,12}(too low|exhausted)|credits (are|have been) (depleted|exhausted)|out of credits",
    r"billing_(error|hard_limit|not_active)|spend_limit_(reached|exceeded)",
    r"reached your specified (workspace )?api usage limits",  # Anthropic
    r"used all available credits|monthly spending (limit|cap)",  # xAI, Gemini
    r"exceeded_current_quota_error|arrearage",  # Kimi, DashScope
    r"budget_exceeded|budget has been exceeded",  # LiteLLM
    r"perdayperproject",  # the name of a daily quota of Gemini's
)
AFFORDABLE = r"can only afford (\d{1,9})"  # OpenRouter
BAD_KEY = _any(
    r"authentication_error|(invalid|incorrect)[ _](x-)?api[ _-]key|api key not valid|pass a valid api key",
    r"(token|api key)\b.{0,30} (has|is) expired|expiredtoken",
)
BUSY = _any(
    r"rate[ _-]?limit(?!.{0,20}(header|param))|throttl|too many requests|overloaded",
    r"tokens per (min|hour|day)|\btpm\b|please wait before",
)

OVERFLOW_CODES = r"context_length_exceeded|exceed_context_size|contextwindowexceeded|too_many_prompt_tokens"
OVERFLOW = _any(
    r"request_too_large|reduce the length|maximum (context|prompt) length|exceed context limit",
    r"(prompt|input|request|messages|conversation)( is| are)? too long",  # Anthropic, Bedrock, Perplexity, z.ai
    r"context.(length|size|window)( limit)?.(has been |is |was )?(exceed|overflow)",  # llama.cpp, LiteLLM, MiniMax
    r"(exceed(s|ed)?|longer than|greater than|larger than) .{0,30}context.(length|size|window)",  # Together, LM Studio
    r"context length of only|context (the )?overflows|reached context length",  # LM Studio
    r"(input|prompt) (token count|tokens|length).{0,40}exceed",  # Gemini, Perplexity, Copilot
    r"tokens \+ .?max_new_tokens.? must be",  # Together, TGI
    r"exceeded model token limit|total message size \d+ exceeds",  # Kimi
    r"range of input length",  # DashScope
    r"prompt exceeds max(imum)? length|prompt ?超长",  # z.ai
    r"too many (input |total text )?(tokens|bytes)",  # Bedrock, Cohere
)
WINDOW = _any(
    r"> (\d{3,9}) maximum|(\d{3,9}) maximum context length|context limit: \d+ \+ \d+ > (\d{3,9})",
    r"(?:context|prompt) (?:length|size)(?: is| of only| of|:)? \(?(\d{3,9})",
    r"(?:tokens allowed|model token limit:|max input tokens ?=|input tokens exceeds) ?\(?(\d{3,9})",
    r"new_tokens.? must be <= ?(\d{3,9})",
    r"input length should be \[\d+, ?(\d{3,9})\]",
)

SERVER_FLAGS = r"--jinja|--enable-auto-tool-choice"
BAD_CALL = _any(
    r"tool_use_failed|output_parse_failed|malformed_function_call",  # Groq, Gemini
    r"(error parsing|failed to parse) tool call",  # Ollama, llama.cpp
)
ALTERNATION = _any(
    r"(must|should|to) alternate|alternating (user|roles)",
    r"(successive|consecutive) .{0,30}(messages|roles)",
    r"role .?user.? after role .?tool",
)
NO_SYSTEM_ROLE = r"system (role|messages?) (is |are )?not supported|developer instruction is not enabled"
UNKNOWN_SCHEMA_KEYWORD = r"function_?declarations|unsupported (json )?schema|schema.{0,60}(not supported|unsupported)"
NO_VISION = _any(
    r"(image|vision)[ _-]?(inputs?|urls?|content)?.{0,30}(not supported|unsupported|only supported)",
    r"support.{0,20}\b(image|vision|multi-?modal)|not a multi-?modal|required for image input|mmproj",
)
ABOUT_PICTURES = _any(NO_VISION, r"image_url|input_image|content\b.{0,60}\bstring")
# What another request may avoid, though its status is not 400.
MENDABLE = _any(ALTERNATION, NO_SYSTEM_ROLE, AFFORDABLE, NO_VISION, "item with id")
