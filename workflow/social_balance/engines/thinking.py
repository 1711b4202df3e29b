"""The reasoning parser and its marker table, which separate thinking from the answer for every engine."""

import re
from functools import cache
from itertools import chain
from typing import NamedTuple

from social_balance.engines.base import STOP, VERDICT, Reply


class ThinkingMarkers(NamedTuple):
    """The delimiters of a thinking block in one model family."""

    start: str
    end: str


THINK_TAGS = ThinkingMarkers("<think>", "</think>")  # Qwen, DeepSeek, GLM, SmolLM3 and most others
HARMONY_MARKERS = ThinkingMarkers("<|channel|>analysis<|message|>", "<|end|>")  # gpt-oss
# A chat template is assigned the first row whose `start` it contains.
THINKING_MARKERS = (
    HARMONY_MARKERS,
    ThinkingMarkers("<|channel>thought", "<channel|>"),  # Gemma 4
    ThinkingMarkers("[THINK]", "[/THINK]"),  # Mistral
    ThinkingMarkers("<seed:think>", "</seed:think>"),  # Seed
    ThinkingMarkers("<mm:think>", "</mm:think>"),  # MiniMax
    ThinkingMarkers("<|START_THINKING|>", "<|END_THINKING|>"),  # Command
    ThinkingMarkers("◁think▷", "◁/think▷"),  # Kimi
    ThinkingMarkers("<thought>", "</thought>"),  # EXAONE
    ThinkingMarkers("Here is my thought process:", "Here is my response:"),  # Granite
    THINK_TAGS,
    ThinkingMarkers("<longcat_think>", "</longcat_think>"),  # LongCat
    ThinkingMarkers("<|inner_prefix|>", "<|inner_suffix|>"),  # Apertus
    ThinkingMarkers("<|begin_of_thought|>", "<|end_of_thought|>"),  # OpenThinker
    ThinkingMarkers("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"),  # Apriel
    ThinkingMarkers("<thinking>", "</thinking>"),
    ThinkingMarkers("<reasoning>", "</reasoning>"),
)
# Other spellings that occur in generated text. They do not identify a chat template.
_MARKER_VARIANTS = (
    ThinkingMarkers(HARMONY_MARKERS.start, "<|channel|>final<|message|>"),
    ThinkingMarkers("analysis", "assistantfinal"),  # gpt-oss on a server that skips special tokens
    ThinkingMarkers("Here's my thought process:", "Here's my response:"),
    ThinkingMarkers("Here's my thought process:", "Here is my response:"),
    ThinkingMarkers("Here is my thought process:", "Here's my response:"),
    *(ThinkingMarkers(f"<{tag}>", f"</{tag}>") for tag in ("Think", "THINK", "Thinking", "THINKING", "Thought")),
    ThinkingMarkers("<think>", "</thinking>"),
    ThinkingMarkers("<thinking>", "</think>"),
)
# These enclose the answer or a message, and are removed.
_CONTROL_TOKENS = (
    *("<|end|>", "<|start|>assistant", "<|return|>", "[END FINAL RESPONSE]"),
    *("<|START_RESPONSE|>", "<|END_RESPONSE|>", "<|START_TEXT|>", "<|END_TEXT|>"),
    *("<|begin_of_solution|>", "<|end_of_solution|>"),
)
_ALL_MARKERS = THINKING_MARKERS + _MARKER_VARIANTS
# These are ordinary text, and so are markers only at the beginning of a reply.
_PROSE_STARTS = tuple(row.start for row in _ALL_MARKERS if row.start[0].isalpha())
_MAX_MARKER_LENGTH = 40  # characters


@cache
def _compile_pattern(table: tuple[ThinkingMarkers, ...], open_marker: str = "") -> re.Pattern[str]:
    """Return a pattern for the end markers of `open_marker`, or for all markers if no block is open."""
    end_markers = [row.end for row in table if row.start == open_marker]
    markers = end_markers or [*_CONTROL_TOKENS, *chain(*table)]
    return re.compile("|".join(map(re.escape, sorted(markers, key=len, reverse=True))))


@cache
def _list_tag_prefixes(table: tuple[ThinkingMarkers, ...]) -> set[str]:
    tags = [marker for marker in chain(_CONTROL_TOKENS, *table) if not marker[0].isalpha()]
    return {tag[:end] for tag in tags for end in range(1, len(tag))}


class ReasoningParser:
    """Splits generated text into thinking and answer, incrementally and in linear time.

    Text outside thinking blocks is the answer. An end marker without a start marker makes all earlier text
    thinking, because some chat templates put the start marker in the prompt.

    Args:
        text: The first chunk of the reply, or all of it.
        extra_markers: Markers that a tokenizer declares and `THINKING_MARKERS` lacks.
    """

    def __init__(self, text: str = "", extra_markers: tuple[ThinkingMarkers, ...] = ()) -> None:
        self._table = _ALL_MARKERS + extra_markers
        self._pattern, self._tag_prefixes = _compile_pattern(self._table), _list_tag_prefixes(self._table)
        self._thinking = self._answer = self._pending = ""  # `_pending` is the text after the last marker
        self._scan_index = 0  # in `_pending`
        self.open_marker = ""  # the start marker of the unclosed thinking block
        self.has_markers = False
        self.add_text(text)

    def add_text(self, text: str) -> None:
        """Parse the next chunk. A marker may span chunks."""
        self._pending += text
        while match := self._pattern.search(self._pending, self._scan_index):
            if self._apply_marker(match[0], self._pending[: match.start()]):
                self._pending, self._scan_index, self.has_markers = self._pending[match.end() :], 0, True
                self._pattern = _compile_pattern(self._table, self.open_marker)
            else:
                self._scan_index = match.end()
        self._scan_index = max(0, len(self._pending) - _MAX_MARKER_LENGTH)

    def _apply_marker(self, marker: str, preceding_text: str) -> bool:
        """Assign `preceding_text` to thinking or answer. Return False if `marker` is plain text at this position."""
        if self.open_marker:
            self._thinking, self.open_marker = self._thinking + preceding_text, ""
        elif marker in _CONTROL_TOKENS:
            self._answer = self._join_answer(preceding_text).rstrip()
        elif any(marker == row.start for row in self._table):
            if marker in _PROSE_STARTS and (self.has_markers or preceding_text.strip()):
                return False
            self._answer, self.open_marker = self._join_answer(preceding_text).rstrip(), marker
        elif marker.endswith("response:"):
            return False  # without Granite's start marker, this is an ordinary phrase
        else:
            self._thinking, self._answer = self._thinking + self._join_answer(preceding_text), ""
        return True

    def _join_answer(self, text: str) -> str:
        return "\n\n".join(filter(None, (self._answer, text.lstrip()))) if self.has_markers else text

    @property
    def thinking(self) -> str:
        return (self._thinking + self._pending if self.open_marker else self._thinking).strip()

    @property
    def answer(self) -> str:
        return self._answer if self.open_marker else self._join_answer(self._pending)

    @property
    def partial_answer(self) -> str:
        """The answer of an unfinished reply, without a suffix that the next chunk may complete to a tag."""
        answer = self.answer
        indices = range(max(0, len(answer) - _MAX_MARKER_LENGTH), len(answer))
        return answer[: next((index for index in indices if answer[index:] in self._tag_prefixes), None)]


def split_thinking(reply: Reply) -> Reply:
    """Move marked thinking from `reply.text` to `reply.thinking`, and keep the original in `reply.raw_text`.

    A reply that has `raw_text` is parsed again from it, so that a parser fix applies to stored replies.
    """
    raw_text = reply.raw_text or reply.text
    # Every cache hit passes through here, and few contain a marker.
    has_tag = "<" in raw_text or "[" in raw_text or "◁" in raw_text or "assistantfinal" in raw_text
    if not (has_tag or reply.raw_text or raw_text.lstrip().startswith(_PROSE_STARTS)):
        return reply
    parser = ReasoningParser(raw_text)
    answer, thinking = parser.answer, parser.thinking
    if reply.finish_reason == STOP and parser.open_marker in _PROSE_STARTS:
        answer, thinking = raw_text, ""  # a complete reply that only begins with the same phrase
    if answer == reply.text:
        return reply
    thinking = thinking if reply.raw_text else reply.thinking + thinking
    return reply._replace(text=answer, thinking=thinking, raw_text=raw_text)


def is_empty_reply(reply: Reply) -> bool:
    """Return True if a reply from `split_thinking` has no answer, and was neither truncated nor filtered."""
    return reply.finish_reason in (STOP, VERDICT) and not reply.text.strip()


def get_template_variables(thinking: str) -> dict[str, bool | str]:
    """Return the chat template variables for a `thinking` level. Families differ in the name of the switch."""
    if thinking == "auto":
        return {}
    switches: dict[str, bool | str] = dict.fromkeys(("enable_thinking", "thinking"), thinking != "off")
    return switches if thinking in ("on", "off") else switches | {"reasoning_effort": thinking}
