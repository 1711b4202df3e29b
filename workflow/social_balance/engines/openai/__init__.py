"""The engine for any server that implements the OpenAI Chat Completions API."""

from social_balance.engines.openai.engine import OpenAIEngine

__all__ = ["OpenAIEngine"]
