"""A mock engine for conversations, whose every reply can be traced to its prompt."""

import re
import zlib

from social_balance.engines.base import Engine, Reply


class ConversationEngine(Engine):
    """Derives each message and rating from a checksum of the prompt and the seed.

    Options:
        keyword_speaker: The number of an agent that always posts "Social balance!".
        positive_outside_conversation: Rate every tie positive under any other mechanism.
        prefix: Text to put before every reply.
    """

    def __init__(self, config):
        self.options = config.options

    def generate(self, requests, deliver):
        for index, request in enumerate(requests):
            checksum = zlib.crc32(f"{request.prompt}{request.seed}".encode())
            if self.options.get("positive_outside_conversation") and "group chat" not in request.prompt:
                text = "New opinion: positive."
            elif "Will your new" in request.prompt:
                text = f"New opinion: {'positive' if checksum & 8 else 'negative'}. PRIVATE{checksum}"
            elif int(re.search(r"You are \D*(\d+)", request.prompt)[1]) == self.options.get("keyword_speaker"):
                text = "Social balance!"
            else:
                text = f"Said{checksum}."
            deliver(index, Reply(self.options.get("prefix", "") + text))
