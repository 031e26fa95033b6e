import inspect
import socket
import sqlite3
import threading
import time
from contextlib import closing
from typing import get_args

import httpx2
import pytest
from openai.types.shared import chat_model

from edusieve.models.errors import EdusieveError
from edusieve.models.oracle import server_errors
from edusieve.models.oracle.answers import Example
from edusieve.models.oracle.endpoint import Endpoint
from edusieve.models.oracle.oracle import MAX_UNUSABLE_RUN, Oracle
from edusieve.models.oracle.prompts import Prompt
from tests.loopback import ChatServer, Response, completion, failure

PAGES = [f"page {i}" for i in range(40)]
KEY = "sk-test-0123456789"


@pytest.fixture
def oracle(tmp_path):
    made = []

    def make(url, budget=100, prompt="Keep oil.", characters=1500, **settings):
        path = tmp_path / "answers.sqlite"
        made.append(
            Oracle(Endpoint(url, **settings), Prompt(prompt, False, characters), budget, path)
        )
        return made[-1]

    yield make
    for one in made:
        one.close()


def in_turn(*responses):
    waiting = list(responses)
    return ChatServer(lambda page: waiting.pop(0) if waiting else "PASS")


def gemini_limit(quota, delay="0.05s"):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": delay}]
    error = {"message": "You exceeded your current quota.", "details": details}
    return Response(429, [{"error": error}])


def choice(reason, content="", **fields):
    one = {"finish_reason": reason, "message": {"content": content}, **fields}
    return Response(200, {"choices": [one]}, {"retry-after-ms": "1"})


def thinking(text):
    return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}


def test_the_budget_holds_across_runs_and_no_page_is_asked_twice(oracle):
    with ChatServer(lambda page: "PASS") as server:
        first = oracle(server.url, 10).ask(PAGES[:6] * 2)
        second = oracle(server.url, 10).ask(PAGES)
        oracle(server.url, 10).ask(PAGES)
    assert [answer.label for answer in first] == [1] * 12
    assert second.count(None) == 30
    assert len(server.pages) == len(set(server.pages)) == 10


def test_answers_are_keyed_by_prompt_and_model(oracle):
    with ChatServer(lambda page: "PASS") as server:
        for settings in [{}, {"prompt": "Keep gas."}, {"model": "other"}, {}]:
            oracle(server.url, **settings).ask(["page"])
    assert [body["model"] for body in server.bodies] == [Endpoint.model, Endpoint.model, "other"]


def test_calls_overlap_and_are_charged_before_they_are_sent(oracle):
    together, paid = threading.Barrier(4, timeout=30), []

    def answer(page):
        together.wait()
        paid.append(asking.answers.paid)
        return "FAIL"

    with ChatServer(answer) as server:
        asking = oracle(server.url, concurrency=4)
        asking.ask(PAGES[:4])
    assert paid == [4] * 4


@pytest.mark.parametrize("fault", [failure(500, "oops", retry_after_ms="1"), Response(None)])
def test_the_librarys_retries_are_charged_and_stop_at_the_budget(oracle, fault):
    with ChatServer(lambda page: fault) as server:
        asking = oracle(server.url, 2)
        assert asking.ask(["page"]) == [None]
    assert len(server.pages) == asking.answers.paid == 2


def test_a_call_that_times_out_stays_charged(oracle):
    release = threading.Event()
    with ChatServer(lambda page: release.wait(30) and "PASS") as server:
        asking = oracle(server.url, timeout=0.1, retries=0)
        with pytest.raises(EdusieveError, match="timed out"):
            asking.ask(["page"])
        release.set()
    assert asking.answers.paid == 1


def test_a_rate_limit_is_waited_out_and_costs_nothing(oracle):
    arrivals = []

    def answer(page):
        arrivals.append(time.monotonic())
        return failure(429, "slow down", retry_after="1") if len(arrivals) == 1 else "PASS"

    with ChatServer(answer) as server:
        asking = oracle(server.url, 1)
        assert asking.ask(["page"])[0].label == 1
    assert arrivals[1] - arrivals[0] >= 1
    assert asking.answers.paid == 1


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (failure(401, f"Incorrect key {KEY}"), r"Incorrect key \[key\].*ORACLE_API_KEY"),
        (failure(404, "No such model"), "No such model.*--oracle-model"),
        (failure(400, "Unsupported role"), "400: Unsupported role. Check"),
        (failure(429, "Pay up", "insufficient_quota"), "quota is used up"),
        (failure(429, "Daily limit", retry_after="86400"), "Retry-After: 86400"),
        (failure(429, "You exceeded your current quota."), "quota is used up"),
        (gemini_limit("RequestsPerDayPerProject"), "429: You exceeded.*quota is used up"),
        (failure(400, "Your credit balance is too low"), "quota is used up"),
        (failure(403, "Forbidden"), "Forbidden.*ORACLE_API_KEY"),
        (failure(200, "No credit", 402), "HTTP 402: No credit"),
        (failure(200, "Invalid API key"), "Invalid API key.*ORACLE_API_KEY"),
        (Response(404, {"detail": "No route"}), "404: No route"),
        (Response(307, "", {"Location": "/elsewhere"}), "HTTP 307.*--oracle-url"),
        (Response(200, "<html>Welcome</html>"), "not answer with a chat completion.*Welcome"),
        (failure(400, "API key not valid"), "not valid.*ORACLE_API_KEY"),
        (Response(200, {"choices": None, "note": "Top up"}), "chat completion.*Top up"),
        (Response(200, {"status": "ok"}), "not answer with a chat completion"),
    ],
)
def test_a_wrong_setting_stops_at_once_with_the_cause(oracle, monkeypatch, response, cause):
    monkeypatch.setenv("ORACLE_API_KEY", KEY)
    with ChatServer(lambda page: response) as server:
        asking = oracle(server.url, concurrency=1)
        with pytest.raises(EdusieveError, match=cause):
            asking.ask(PAGES)
    assert len(server.pages) == 1
    assert asking.answers.paid == ("completion" in cause)


def test_a_server_that_is_not_there_costs_nothing(oracle):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        asking = oracle(f"http://127.0.0.1:{silent.getsockname()[1]}/v1")
        with pytest.raises(EdusieveError, match=r"refused.*--oracle-url"):
            asking.ask(PAGES)
    assert asking.answers.paid == 0


def test_unusable_replies_are_counted_and_never_labels(oracle):
    with in_turn(
        completion("So far, PASS", "length"),
        completion(None, refusal="I must PASS"),
        completion("FAIL", "content_filter"),
        completion("Hard to say \ud83d"),
        Response(200, {"choices": []}),
        failure(400, "Blocked", "content_filter"),
    ) as server:
        asking = oracle(server.url, concurrency=1)
        assert [answer.label for answer in asking.ask(PAGES[:7])] == [None] * 6 + [1]
        assert asking.faults == {"cut off": 1, "refused": 2, "no verdict": 2, "rejected": 1}

        oracle(server.url, reply_tokens=2000).ask(PAGES[:7])
    assert sorted(server.pages[7:]) == ["page 0", "page 5"]


def test_a_run_of_unusable_replies_stops(oracle):
    server = ChatServer(lambda page: "Lovely weather.")
    with server, pytest.raises(EdusieveError, match=r"in a row.*no verdict.*Lovely weather"):
        oracle(server.url, concurrency=1).ask(PAGES)
    assert len(server.pages) == MAX_UNUSABLE_RUN


def test_openais_credentials_reach_another_host_only_when_named(oracle, monkeypatch, tmp_path):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, KEY)
    with ChatServer(lambda page: f"You sent {KEY}. PASS" if page == "b" else "PASS") as server:
        oracle(server.url).ask(["a"])
        oracle(server.url, key_variable="OPENAI_API_KEY").ask(["b"])
    assert KEY not in str(server.headers[0])
    assert server.headers[1]["Authorization"] == f"Bearer {KEY}"
    assert KEY.encode() not in (tmp_path / "answers.sqlite").read_bytes()


@pytest.mark.parametrize(
    ("url", "variable"),
    [
        (Endpoint.url, "OPENAI_API_KEY"),
        ("https://eu.api.openai.com/v1", "OPENAI_API_KEY"),
        ("http://api.openai.com/v1", "ORACLE_API_KEY"),
        ("https://api.openai.com.example.org/v1", "ORACLE_API_KEY"),
        ("https://example.org/api.openai.com", "ORACLE_API_KEY"),
    ],
)
def test_which_key_a_url_is_shown(url, variable):
    assert Endpoint(url).variable == variable  # An `Endpoint` is only settings: nothing is sent.


@pytest.mark.parametrize(
    "url", ["localhost:8000", "http://me:secret@x/v1", "http://x/?key=secret", "http://x:port"]
)
def test_a_malformed_url_is_refused_without_being_shown(url):
    with pytest.raises(EdusieveError, match="--oracle-url") as error:
        Endpoint(url)
    assert "secret" not in str(error.value)


def test_answers_in_another_format_are_left_alone(oracle, tmp_path):
    with closing(sqlite3.connect(tmp_path / "answers.sqlite")) as db:
        db.executescript("CREATE TABLE other (x); PRAGMA user_version = 99;")
    with ChatServer(lambda page: "PASS") as server, pytest.raises(EdusieveError, match="is 99"):
        oracle(server.url)


@pytest.mark.parametrize(
    "refusal",
    [
        failure(400, "Content Exists Risk", "invalid_request_error"),
        failure(400, "Input data may be improper.", "data_inspection_failed"),
        failure(400, "输入可能包含敏感内容", "1301"),
        failure(403, "This model requires moderation. Your input was flagged."),
        failure(451, "Blocked"),
        failure(200, "Content Exists Risk"),
        failure(500, "input new_sensitive (1026)"),
        choice("error", error={"code": 502, "message": "PROHIBITED_CONTENT"}),
        choice("error", native_finish_reason="SAFETY"),
        Response(
            403, {"error": {"message": "Flagged", "metadata": {"flagged_input": "9 per day"}}}
        ),
        failure(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        failure(413, "Request too large for model `m` on tokens per minute (TPM)"),
    ],
)
def test_moderated_pages_are_counted_and_passed_over_in_every_run(oracle, refusal):
    with ChatServer(lambda page: refusal if page in PAGES[5:20] else "PASS") as server:
        for _ in range(2):
            asking = oracle(server.url, concurrency=1)
            assert sum(answer.label == 1 for answer in asking.ask(PAGES)) == 25
            assert (asking.faults, asking.answers.paid) == ({"rejected": 15}, 25)


@pytest.mark.parametrize("reason", ["content_filter", "content_filter: OTHER", "SAFETY"])
def test_filtered_replies_in_a_row_are_counted_and_passed_over(oracle, reason):
    with ChatServer(
        lambda page: choice(reason, "PASS") if page in PAGES[5:20] else "FAIL"
    ) as server:
        asking = oracle(server.url, concurrency=1)
        assert [answer.label for answer in asking.ask(PAGES)] == [0] * 5 + [None] * 15 + [0] * 20
    assert asking.faults == {"refused": 15}


def test_a_completion_without_choices_costs_only_its_page(oracle):
    with in_turn(Response(200, {"usage": {"prompt_tokens": 9}})) as server:
        answers = oracle(server.url, concurrency=1).ask(PAGES[:2])
    assert [answer.label for answer in answers] == [None, 1]


@pytest.mark.parametrize(
    "broken",
    [
        choice("error", "FAIL"),
        choice("insufficient_system_resource"),
        choice("error", "Two cups per day", error={"code": 502, "message": "Disconnected"}),
        failure(200, "Provider returned error", retry_after_ms="1"),
        Response(200, "\n\n", {"retry-after-ms": "1"}),
    ],
)
def test_a_reply_that_broke_off_is_charged_and_asked_for_again(oracle, broken):
    with in_turn(broken) as server:
        asking = oracle(server.url)
        assert (asking.ask(["page"])[0].label, asking.answers.paid) == (1, 2)


def test_a_server_that_rejects_every_page_stops_the_run(oracle):
    server = ChatServer(lambda page: failure(400, "Bad request"))
    with server, pytest.raises(EdusieveError, match=r"10 replies in a row.*Bad request"):
        oracle(server.url, concurrency=1).ask(PAGES)


@pytest.mark.parametrize(
    "busy",
    [
        gemini_limit("RequestsPerMinute"),
        failure(200, "Slow down, and try again in 20ms.", 429),
        failure(200, "Rate limit reached. Try again in 20ms"),
        failure(200, "The provider is overloaded", retry_after_ms="1"),
        failure(529, "Overloaded", retry_after_ms="1"),
    ],
)
def test_a_passing_limit_is_waited_out_whatever_it_is_called(oracle, busy):
    with in_turn(busy, busy) as server:
        asking = oracle(server.url, 1)
        assert asking.ask(["page"])[0].label == 1
    assert asking.answers.paid == 1


@pytest.mark.parametrize(
    ("said", "waits"),
    [
        ('{"retryDelay": "31s"}', 6 * 31),
        ("Limit for tokens per day. Please try again in 1m2.5s.", 6 * 62.5),
        ("Quota of this tier. Please retry after 6 seconds.", 6 * 6),
        ("You exceeded your current quota of requests per minute", 63),
        ("Slow down", 63),
    ],
)
def test_retries_wait_as_the_body_says_or_else_for_over_a_minute(said, waits):
    responses = [httpx2.Response(429, text=said) for _ in range(Endpoint.retries)]
    for attempt, response in enumerate(responses):
        server_errors.mend(response, attempt)
    assert sum(float(response.headers["retry-after"]) for response in responses) == waits


def test_an_answer_may_come_in_parts_or_in_the_reasoning_field(oracle):
    thought = thinking("FAIL")
    with in_turn(
        completion([thought, {"type": "text", "text": "Oil.\n"}, {"type": "text", "text": "PASS"}]),
        completion("", reasoning_content="No oil.\nFAIL"),
        completion("PASS", reasoning="FAIL"),
        completion(None, reasoning="Hmm, let me see"),
        completion([thought]),
    ) as server:
        asking = oracle(server.url, concurrency=1)
        assert [answer.label for answer in asking.ask(PAGES[:5])] == [1, 0, 1, None, 0]
    assert asking.faults == {"only reasoning": 1}


def test_a_reasoning_model_on_azure_works_at_the_first_try(oracle, monkeypatch):
    def answer(page):
        body = next(
            body
            for body in reversed(server.bodies)
            if page + "\n" in str(body["messages"][0]["content"])
        )
        for name in ("max_tokens", "temperature"):
            if name in body:
                return failure(400, f"Unsupported parameter: '{name}'", "unsupported_parameter")
        return "PASS" if body["max_completion_tokens"] > 2000 else completion("", "length")

    monkeypatch.setenv("ORACLE_API_KEY", KEY)
    with ChatServer(answer) as server:
        asking = oracle(server.url + "?api-version=2025-01-01-preview", 20)
        assert [answer.label for answer in asking.ask(PAGES[:20])] == [1] * 20
    assert server.headers[0]["api-key"] == KEY


@pytest.mark.parametrize(
    "cut",
    [
        completion("", "length", reasoning_content="Hmm"),
        completion("Hmm</think>The", "length"),
        completion([thinking("Hmm"), {"type": "text", "text": "The"}], "model_length"),
        Response(200, choice("length", "The").body | {"usage": {"total_tokens": 900}}),
    ],
)
def test_a_model_that_thinks_past_the_limit_gets_room_once(oracle, cut):
    def answer(page):
        roomy = server.bodies[-1]["max_tokens"] > 2000
        return "PASS" if roomy else cut

    with ChatServer(answer) as server:
        for pages in (PAGES[:3], PAGES[:6]):
            assert all(answer.label for answer in oracle(server.url, concurrency=1).ask(pages))
    assert len(server.pages) == 7


@pytest.mark.parametrize(
    "refusal",
    [
        failure(400, "This model's maximum context length is 4096 tokens."),
        failure(413, "Request too large for model `m` on tokens per minute (TPM)"),
    ],
)
def test_the_room_for_reasoning_shrinks_to_what_the_server_takes(oracle, refusal):
    def answer(page):
        limit = server.bodies[-1]["max_tokens"]
        if limit > 3000:
            return refusal
        return "PASS" if limit > 1000 and page != PAGES[1] else completion("", "length")

    with ChatServer(answer) as server:
        answers = oracle(server.url, concurrency=1).ask(PAGES[:3])
    assert [answer.label for answer in answers] == [1, None, 1]
    assert [body["max_tokens"] for body in server.bodies] == [512, 8192, 4096, 2048, 2048, 2048]


def test_paid_pages_come_back_whatever_is_drawn_and_however_much_is_sent(oracle):
    paid, new = Example("a long page", "7", "https://example.org"), Example("another")
    with ChatServer(lambda page: "PASS") as server:
        first = oracle(server.url)
        first.ask([page.text for page in first.with_paid([paid])])
        second = oracle(server.url, characters=4)
        assert second.with_paid([new]) == [new, paid]
        assert second.saved(paid.text).label == 1


def test_the_installed_package_announces_no_shutdown_of_the_default():
    assert Endpoint.model in get_args(chat_model.ChatModel)
    _, _, deprecated = inspect.getsource(chat_model).partition("Deprecated values")
    assert "shutdown" in deprecated, "The package announces shutdowns elsewhere now. Look there."
    assert f'"{Endpoint.model}"' not in deprecated, "Choose another default for --oracle-model."


def test_openai_is_sent_only_what_the_default_takes(oracle, monkeypatch):
    monkeypatch.setattr(Endpoint, "is_openai", True)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ChatServer(lambda page: "PASS") as server:
        oracle(server.url).ask(["page"])
    (body,) = server.bodies
    assert set(body) == {"model", "messages", "max_completion_tokens"}
    assert body["max_completion_tokens"] == 8192
