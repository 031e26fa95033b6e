"""One chat call through the `openai` library, with each of its attempts charged beforehand."""

import logging
import re
import threading
import time
from typing import Any

import httpx2
import openai

from edusieve.models.errors import EdusieveError
from edusieve.models.oracle import server_errors
from edusieve.models.oracle.answers import Answers, Reply
from edusieve.models.oracle.endpoint import Endpoint, NoSuchModelError

log = logging.getLogger(__name__)

# Reasoning counts against the limit. A high one for all would eat into limits on tokens a minute.
REPLY_TOKENS, REASONING_TOKENS = 512, 8192
_LEAST_REASONING_TOKENS = 2048
_UNSUPPORTED = re.compile(r"unsupported|not supported|max_completion_tokens\W+ instead")


class _NotSentError(Exception):
    """The budget is spent, or the run is stopping."""


class Chat:
    def __init__(self, endpoint: Endpoint, answers: Answers, budget: int) -> None:
        self._endpoint = endpoint
        self._key = endpoint.key() if budget else ""
        self._http = _ChargingClient(answers, budget)
        self.stopping = self._http.stopping
        # Left alone, the library would fill these from OpenAI's variables, for any host.
        headers: dict[str, Any] = {"Authorization": f"Bearer {self._key or 'none'}"}
        if not endpoint.is_openai:
            headers |= {"OpenAI-Organization": openai.omit, "OpenAI-Project": openai.omit}
        url, _, version = endpoint.url.partition("?api-version=")
        if version:
            headers["api-key"] = self._key or "none"
        self._client = openai.OpenAI(
            base_url=url,
            default_query={"api-version": version} if version else None,
            api_key=self._key or "none",
            default_headers=headers,
            timeout=httpx2.Timeout(endpoint.timeout, connect=10),
            max_retries=endpoint.retries,
            on_retry=self._http.note_retry,
            http_client=self._http,
        )
        # OpenAI's newer models know only the first name, and some local servers only the second.
        self._limit_name = "max_completion_tokens" if endpoint.is_openai else "max_tokens"
        self._temperature: Any = endpoint.temperature
        self.reply_tokens = endpoint.reply_tokens or max(REPLY_TOKENS, answers.highest_limit())
        self._most_tokens = endpoint.reply_tokens or REASONING_TOKENS
        if endpoint.is_openai and endpoint.model == Endpoint.model:
            # The default model reasons and takes no temperature. `_adapt` learns that of others.
            self._temperature = openai.omit
            self.reply_tokens = self._most_tokens

    def __call__(self, message: str) -> Reply | None:
        """None if the budget is spent, or the run is stopping."""
        create = self._client.chat.completions.with_raw_response.create
        messages: Any = [{"role": "user", "content": message}]
        while True:
            limit = self.reply_tokens
            answered = self._http.answered
            settings = {self._limit_name: limit, "temperature": self._temperature}
            try:
                response = create(model=self._endpoint.model, messages=messages, **settings)
                return self._parse(response.http_response, limit)
            except _NotSentError:
                return None
            except openai.APIConnectionError as error:
                cause = self._quote(str(error.__cause__ or error))
                raise EdusieveError(
                    f"No answer from {self._endpoint.url}: {cause}. "
                    "Check --oracle-url, --oracle-timeout, and that the server is running."
                ) from None
            except openai.APIStatusError as error:
                # If other threads got through a rate limit meanwhile, this one was only unlucky.
                was_unlucky = error.status_code == 429 and self._http.answered > answered
                if not was_unlucky and not self._adapt(error.response, settings, limit):
                    return self._rejection(error.response)

    def close(self) -> None:
        self._client.close()

    def _parse(self, response: httpx2.Response, limit: int) -> Reply:
        try:
            return self._reply(response.json(), limit)
        except (AttributeError, LookupError, TypeError, ValueError):
            said = self._quote(server_errors.message(response))
            raise EdusieveError(
                f"{self._endpoint.url} did not answer with a chat completion, but with {said!r}. "
                "Check --oracle-url, which usually ends in /v1."
            ) from None

    def _adapt(self, response: httpx2.Response, sent: dict[str, Any], limit: int) -> bool:
        """Stop sending what a reasoning model rejects. Returns whether to ask again."""
        is_invalid = response.status_code in (400, 413, 422)
        said = server_errors.words(response).lower() if is_invalid else ""
        may_shrink = self._endpoint.reply_tokens is None and limit > _LEAST_REASONING_TOKENS
        if "max_tokens" in sent and "max_tokens" in said and _UNSUPPORTED.search(said):
            self._limit_name = "max_completion_tokens"
        elif "temperature" in said and sent["temperature"] is not openai.omit:
            if self._temperature is not openai.omit:
                log.info("%s takes no such temperature: using its own.", self._endpoint.model)
            self._temperature = openai.omit
        elif may_shrink and server_errors.TOO_LONG.search(said):
            # The limit itself counts against a small context, or against the tokens of a minute.
            self.reply_tokens = self._most_tokens = min(self._most_tokens, limit // 2)
        else:
            return False
        if _UNSUPPORTED.search(said):
            self._allow_reasoning()
        return True

    def _allow_reasoning(self) -> None:
        if self.reply_tokens < self._most_tokens:
            self.reply_tokens = self._most_tokens
            log.info("The model seems to reason first: allowing it %d tokens.", self.reply_tokens)

    def _reply(self, completion: Any, limit: int) -> Reply:
        usage = completion.get("usage") or {}
        # For a page that it blocks, Gemini may send the usage and no choices.
        choices = (completion.get("choices") or []) if usage else completion["choices"]
        choice: Any = next(iter(choices), {})
        said = choice.get("message") or {}
        text = _text(said.get("content"))
        ending = _ending(choice.get("finish_reason") or "stop")
        thought = _text(said.get("reasoning_content") or said.get("reasoning"))
        thought = thought or _text(said.get("content"), "thinking")
        thinks = thought or "think>" in text or _has_hidden_tokens(usage)
        if ending == "length" and (thinks or not text.strip()):
            self._allow_reasoning()
        if said.get("refusal"):
            text, ending = said["refusal"], "refusal"
        elif thought and not text.strip():
            text = thought
            ending = "reasoning" if ending == "stop" else ending
        # JSON can carry half a surrogate pair, which neither SQLite nor Parquet can.
        text = self._hide_key(text).encode(errors="replace").decode()
        tokens = usage.get("prompt_tokens"), usage.get("completion_tokens")
        return Reply(text, ending, limit, *tokens)

    def _rejection(self, response: httpx2.Response) -> Reply:
        """An error about one page becomes its reply. Any other stops the run, with advice."""
        status, endpoint = response.status_code, self._endpoint
        said = self._quote(server_errors.message(response))
        if server_errors.is_about_the_page(response):
            return Reply(said, "rejected", 0)
        kind = EdusieveError
        if server_errors.is_out_of_quota(response):
            advice = "The account's quota is used up: add credit or wait, then run this again"
        elif server_errors.is_about_the_key(response):
            advice = f"Check the key in the variable {endpoint.variable}"
        elif status == 429:
            wait = response.headers.get("retry-after", "not given")
            advice = f"Run again later (Retry-After: {self._quote(wait)}), or lower --concurrency"
        elif status >= 500:
            advice = "Check the server, then run the same command again"
        else:
            kind = NoSuchModelError
            advice = f"Check --oracle-model ({endpoint.model}) and --oracle-url (often ends in /v1)"
        raise kind(f"{endpoint.url} answered HTTP {status}: {said}. {advice}.") from None

    def _quote(self, text: str) -> str:
        words = "".join(c if c.isprintable() else " " for c in self._hide_key(text)[:2000]).split()
        return " ".join(words)[:300].rstrip(".")

    def _hide_key(self, text: str) -> str:
        # Local servers take dummy keys such as "x", which would match ordinary words.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text


def _text(content: Any, kind: str = "text") -> str:
    """Content is a string, or a list of parts of which some are text and some thinking."""
    parts = content if isinstance(content, list) else [content]
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    return "".join(
        part[kind] if isinstance(part.get(kind), str) else _text(part.get(kind))
        for part in parts
        if isinstance(part, dict) and part.get("type", "text").endswith(kind)
    )


def _ending(reason: str) -> str:
    """Servers have their own names for the protocol's `length` and `content_filter`."""
    if reason.lower() in ("model_length", "max_tokens"):
        return "length"
    return "content_filter" if server_errors.MODERATED.search(reason) else reason


def _has_hidden_tokens(usage: dict[str, Any]) -> bool:
    """OpenAI names the tokens spent on reasoning. Gemini only adds them to the total."""
    details = usage.get("completion_tokens_details") or {}
    shown = (usage.get("prompt_tokens") or 0) + (usage.get("completion_tokens") or 0)
    return bool(details.get("reasoning_tokens")) or (usage.get("total_tokens") or 0) > shown


class _ChargingClient(httpx2.Client):
    """Every attempt passes through `send`, the library's retries too. It follows no redirect."""

    def __init__(self, answers: Answers, budget: int) -> None:
        super().__init__(limits=httpx2.Limits(max_connections=None))
        self.stopping = threading.Event()
        self._answers, self._budget = answers, budget
        self.answered = 0  # successful calls, of all threads
        self._reached = False  # whether the server has ever answered
        self._not_before = 0.0  # when the server's last Retry-After ends

    def note_retry(self, event: Any) -> None:
        """One call's Retry-After holds back the other threads as well."""
        now = time.monotonic()
        if event.planned_delay >= 5 and now >= self._not_before:
            cause = f"HTTP {event.status_code}" if event.status_code else event.reason
            log.warning("The oracle is busy (%s): waiting %.0f s.", cause, event.planned_delay)
        self._not_before = max(self._not_before, now + (event.server_delay or 0))

    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        pause = max(0.0, self._not_before - time.monotonic())
        if self.stopping.wait(pause) or not self._answers.charge(self._budget):
            raise _NotSentError
        try:
            response = super().send(request, **options)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            self._answers.refund()
            if self._reached:  # It may be restarting. The library retries this, not its own errors.
                raise
            raise openai.APIConnectionError(request=request) from error
        self._reached = True
        server_errors.mend(response, int(request.headers.get("x-stainless-retry-count", 0)))
        self.answered += response.is_success
        # These were turned away unread. After a timeout or another 5xx, the model may have run.
        if 300 <= response.status_code < 500 or response.status_code in (501, 503, 529):
            self._answers.refund()
        return response
