"""The text of a reply as users should see it: whole characters, and none of the model's reasoning."""

import json
import re
from contextlib import suppress
from typing import Any

_OPENING, _CLOSING = "<think>", "</think>"
# A tag that stands in a sentence as a word does, between spaces or quotes and punctuation, is only being mentioned.
_END_OF_REASONING = re.compile(rf"""(?<![ "'`(]){_CLOSING}|{_CLOSING}(?![ "'`).,:;?!\\])""")
_SURROGATE = re.compile("[\ud800-\udfff]")
_HALF_AT_END = re.compile("[\ud800-\udbff]\\Z")


def mended(value: Any) -> Any:
    """JSON data in whose texts the halves of a character are joined, and a half that is alone is replaced."""
    if isinstance(value, str):
        has_halves = _SURROGATE.search(value)
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if has_halves else value
    if isinstance(value, dict):
        return {mended(key): mended(each) for key, each in value.items()}
    return [mended(each) for each in value] if isinstance(value, list) else value


def is_only_reasoning(text: str) -> bool:
    """Whether the model began to think aloud, and has not stopped."""
    return text.lstrip().startswith(_OPENING) and _CLOSING not in text


def answer_in(text: str) -> str:
    """What follows any reasoning. Some servers put the opening tag in the prompt, so the reply has only the other."""
    if is_only_reasoning(text):
        return ""
    before, closing, after = text.partition(_CLOSING)
    if closing and before.lstrip().startswith(_OPENING):
        return after.lstrip()
    ending = _END_OF_REASONING.search(text)
    if ending is None or _OPENING in text[: ending.start()] or _is_json(text):
        return text
    return text[ending.end() :].lstrip()


def _is_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        json.loads(text)
        return True
    return False


def answer_so_far(text: str) -> str:
    """What can be shown of a reply that is still arriving."""
    if _OPENING.startswith(text.lstrip()):
        return ""
    return answer_in(mended(_HALF_AT_END.sub("", text)))
