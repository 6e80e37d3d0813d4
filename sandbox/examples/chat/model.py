"""Turns a conversation into code, with any server that speaks OpenAI's chat completions."""

import os
import re

import httpx

#: Such as https://api.example.com/v1. The key stays here, and never enters a sandbox.
URL = os.environ.get("CHAT_MODEL_URL", "").rstrip("/")
KEY = os.environ.get("CHAT_MODEL_KEY")
NAME = os.environ.get("CHAT_MODEL")

INSTRUCTIONS = """Answer with one block of Python, which is run as a notebook's cell is.
Variables last from block to block. There are matplotlib and pandas, but no network."""


async def write_code(history: list[dict[str, str]]) -> str:
    """With no model, the last message is itself the code."""
    if not URL:
        return history[-1]["content"]
    request = {"model": NAME, "messages": [{"role": "system", "content": INSTRUCTIONS}, *history]}
    headers = {"Authorization": f"Bearer {KEY}"} if KEY else {}
    async with httpx.AsyncClient(timeout=120, headers=headers) as client:
        response = await client.post(f"{URL}/chat/completions", json=request)
    answer: str = response.raise_for_status().json()["choices"][0]["message"]["content"]
    block = re.search(r"```\w*\n(.*?)\n?```", answer, re.DOTALL)
    return block[1] if block else answer
