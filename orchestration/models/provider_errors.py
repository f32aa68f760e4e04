"""What a server's refusal means: wait and try again, or stop and name the fix."""

import json
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from ..errors import ModelError, ModelRefusal
from ..trails.known_keys import HIDDEN, SHORTEST_REAL_KEY
from .prompts import ModelBusy

_LONGEST_WAIT = 86_400  # Seconds. No quota takes more than a day to come back.
_EMPTY = re.compile(r"insufficient_quota|billing_hard_limit|credit balance is too low")
_BAD_KEY = re.compile(r"invalid_api_key|api key not valid|incorrect api key")
_UNKNOWN = re.compile(r"model_not_found|invalid model|not a valid model")
_OVERLONG = re.compile(r"context[ _](length|window|size)|prompt is too long|maximum model length")
_FILTERED = re.compile(r"content_filter|content_policy_violation|responsibleaipolicyviolation")
_BOTCHED = re.compile(r"tool_use_failed|json_validate_failed|output_parse_failed")
_RESPONSES_ONLY = re.compile(r"v1/responses|responses (api|endpoint)")
_MASKED = re.compile(r"(?<![\w-])[\w-]++(?:\*{3,}+[\w-]*+|(?:\.{3}|…)[\w-]++)|\*{3,}+[\w-]++|\bsk-[\w-]{8,}")


class Rejected(ModelError):
    """A bad request with no known cause. It may pass with a workaround that the server's `complaint` points to."""

    def __init__(self, message: str, complaint: str) -> None:
        super().__init__(message)
        self.complaint = complaint


class NeedsResponses(ModelError):
    """The server takes this request only through the Responses API."""


class FinalOutage(ModelError):
    """The server failed, and said that the call is not to be sent to it again. A fallback may still take it."""


def from_status(
    status: int, body: Any, headers: Mapping[str, str], is_of_responses: bool = False
) -> ModelBusy | ModelError:
    """The error for an HTTP status. The server's own words come last, where cutting them loses least."""
    said = f"The server said ({status}): {_words(body)}"
    clues = str(body).lower()
    if status == 402 or _EMPTY.search(clues):
        return ModelError(f"the account has no credit or quota left. Add some, or use another key. {said}")
    if status == 429 and "request too large" in clues:
        return ModelError(
            "the request is larger than the account's whole token limit. "
            f"Shorten the prompt, lower the reply's token limit in params, or raise the account's. {said}"
        )
    if status in (408, 409, 429) or status >= 500:
        if headers.get("x-should-retry") == "false":
            kind = FinalOutage if status >= 500 else ModelError
            return kind(f"the call failed, and the server says not to try it again. {said}")
        fault = "the server's rate limit was reached" if status == 429 else "the server failed"
        return ModelBusy(f"{fault}. {said}", _wait(headers), limited=status == 429, is_healthy=status == 409)
    if _BOTCHED.search(clues):
        return ModelBusy(f"the model wrote something that its server could not parse. {said}", is_healthy=True)
    if _FILTERED.search(clues):
        return ModelRefusal(f"the provider's content filter refused the request. {said}")
    if status == 401 or _BAD_KEY.search(clues):
        return ModelError(f"the API key was refused. Set a valid one in api_key, or else in OPENAI_API_KEY. {said}")
    if status in (400, 404) and _RESPONSES_ONLY.search(clues) and not is_of_responses:
        return NeedsResponses(f'the model needs the Responses API. Give it api="responses". {said}')
    if status == 404 or _UNKNOWN.search(clues):
        return ModelError(
            "the server does not know this model. "
            "Check the model's name, and base_url, which usually ends in /v1. "
            + ('If the server has no Responses API, give api="chat". ' if is_of_responses else "")
            + said
        )
    if status == 403:
        return ModelError(f"access was denied. Check that the API key may use this model. {said}")
    if status == 413 or _OVERLONG.search(clues):
        return ModelError(f"the prompt is too long. Shorten it, or use a model with a larger context. {said}")
    message = f"the request was rejected. Check the model's params, tools and base_url. {said}"
    return Rejected(message, clues) if status in (400, 422) else ModelError(message)


def from_body(error: Any) -> ModelBusy | ModelError:
    """The error for a failure that came after a 200, as one in mid-stream must."""
    fields = error if isinstance(error, dict) else {}
    code = str(fields.get("code"))
    if re.fullmatch(r"[45]\d\d", code):
        return from_status(int(code), error, {})
    kind = f"{code} {fields.get('type')}"
    if "rate_limit" in kind:
        return from_status(429, error, {})
    is_of_request = "invalid_" in kind or any(each.search(kind) for each in (_OVERLONG, _FILTERED, _BOTCHED))
    return from_status(400 if is_of_request else 500, error, {})


def scrub(text: str, secrets: Iterable[str]) -> str:
    """Remove the secrets, and anything that looks like a partly masked key."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        # A local server's dummy key, such as "x", must not blank that letter in every word.
        pattern = re.escape(secret) if len(secret) >= SHORTEST_REAL_KEY else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, HIDDEN, text)
    return _MASKED.sub(HIDDEN, text)


def _words(body: Any) -> str:
    if isinstance(body, list) and len(body) == 1 and isinstance(body[0], dict):  # As Gemini's errors are.
        body = body[0].get("error") or body[0]
    if isinstance(body, dict):
        body = body.get("message") or body.get("detail") or body
    return " ".join((body if isinstance(body, str) else json.dumps(body)).split()) if body else "nothing"


def _wait(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if (wait := float(headers[name]) * unit) >= 0:
                return min(wait, _LONGEST_WAIT)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after")):
            return min(max(mktime_tz(date) - time.time(), 0), _LONGEST_WAIT)
    return None
