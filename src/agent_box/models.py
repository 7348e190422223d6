"""What it takes to supply a model of your own."""

from agent_box.runner.model.types import (
    AssistantMessage,
    CallChunk,
    Chunk,
    Finish,
    Message,
    Model,
    ModelError,
    ModelInfo,
    ReasoningChunk,
    Request,
    TextChunk,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
    UserMessage,
)

__all__ = [
    "AssistantMessage",
    "CallChunk",
    "Chunk",
    "Finish",
    "Message",
    "Model",
    "ModelError",
    "ModelInfo",
    "ReasoningChunk",
    "Request",
    "TextChunk",
    "ToolCall",
    "ToolResult",
    "ToolSpec",
    "Usage",
    "UserMessage",
]
