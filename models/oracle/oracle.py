"""An LLM that labels pages: many at once, never twice, and never past the budget."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from edusieve.models.errors import EdusieveError
from edusieve.models.oracle.answers import Answers, Example, Reply
from edusieve.models.oracle.endpoint import Endpoint
from edusieve.models.oracle.prompts import Prompt

MAX_UNUSABLE_RUN = 10
# Once the server is known to work: pages chosen for their likeness may be moderated in a row.
MAX_REJECTED_RUN = 100
_FAULTY_ENDINGS = {
    "length": "cut off",
    "refusal": "refused",
    "content_filter": "refused",
    "rejected": "rejected",
}
_ADVICE = {
    "cut off": "Raise --reply-tokens",
    "refused": "Reword the prompt, or try another --oracle-model",
    "no verdict": "Check that the prompt asks for no other ending, or try another --oracle-model",
    "only reasoning": "It was all in the reasoning field: check the server's reasoning parser",
    "rejected": "Check the prompt, --oracle-model, --max-characters and --reply-tokens",
}


@dataclass(frozen=True)
class Answer:
    label: int | None
    reasoning: str
    fault: str | None = None  # why there is no label


class Oracle:
    def __init__(self, endpoint: Endpoint, prompt: Prompt, budget: int, path: Path) -> None:
        from edusieve.models.oracle.chat import Chat  # `openai` is slow to import.

        self.endpoint, self.prompt, self.budget = endpoint, prompt, budget
        self.answers = Answers(path, prompt, endpoint.model)
        self._chat = Chat(endpoint, self.answers, budget)
        self._pages: dict[str, Example] = {}  # by excerpt
        self._excerpts: dict[str, str] = {}  # of paid pages, which may have had another length
        self._unusable: dict[str, Answer] = {}  # by excerpt
        self._unusable_run = 0
        self._has_labelled = False

    @property
    def calls_left(self) -> int:
        return max(0, self.budget - self.answers.paid)

    @property
    def faults(self) -> Counter[str]:
        """How many of the pages looked up so far got no label, by cause."""
        return Counter(str(answer.fault) for answer in self._unusable.values())

    def excerpt(self, page: str) -> str:
        return self._excerpts.get(page) or self.prompt.excerpt(page)

    def with_paid(self, drawn: Iterable[Example]) -> list[Example]:
        """The distinct pages of `drawn`, and then the others that earlier runs paid for."""
        paid = self.answers.pages()
        self._excerpts = {page.text: excerpt for excerpt, page in paid.items()}
        self._pages = {}
        for page in [*drawn, *paid.values()]:
            excerpt = self.excerpt(page.text)
            self._pages.setdefault(excerpt, paid.get(excerpt, page))
            # The first release saved replies without their pages.
            if excerpt not in paid and self.answers.find(excerpt):
                self.answers.save_page(page, len(excerpt))
        return list(self._pages.values())

    def saved(self, page: str) -> Answer | None:
        """The answer that is already known, or None if the page needs a call."""
        excerpt = self.excerpt(page)
        if excerpt in self._unusable:
            return self._unusable[excerpt]
        reply = self.answers.find(excerpt)
        # A rejection cost nothing, so each run tries again.
        if not reply or reply.ending == "rejected" or self._has_more_room(reply):
            return None
        answer = self._read(reply)
        if answer.fault:
            self._unusable[excerpt] = answer
        else:
            self._has_labelled = True
        return answer

    def ask(
        self, pages: Sequence[str], advance: Callable[[int], None] = lambda pages: None
    ) -> list[Answer | None]:
        """An answer for each page, or None where the budget ran out first."""
        unknown = [self.excerpt(page) for page in pages if not self.saved(page)]
        distinct = list(dict.fromkeys(unknown))
        advance(len(pages) - len(distinct))
        todo = iter(distinct)
        running: dict[Future[Answer | None], str] = {}
        tried_before = {excerpt for excerpt in distinct if self.answers.find(excerpt)}
        # Leaving this block waits for the calls in flight, so that what was paid for is saved.
        with ThreadPoolExecutor(self.endpoint.concurrency, "oracle") as pool:
            try:
                while True:
                    room = min(self.endpoint.concurrency - len(running), self.calls_left)
                    for excerpt in islice(todo, room):
                        page = self._pages.get(excerpt) or Example(excerpt)
                        self.answers.save_page(page, len(excerpt))
                        running[pool.submit(self._call, excerpt)] = excerpt
                    if not running:
                        break
                    for call in wait(running, return_when=FIRST_COMPLETED).done:
                        excerpt = running.pop(call)
                        if answer := call.result():
                            self._count(excerpt, answer, excerpt in tried_before)
                            advance(1)
            except BaseException:
                self._chat.stopping.set()
                raise
        return [self.saved(page) for page in pages]

    def no_labels(self) -> EdusieveError:
        """The error for a run that ends with nothing to show."""
        if self._unusable:
            return self._unusable_error("No reply was usable")
        return EdusieveError(
            f"The budget of {self.budget:,} calls is spent, with no label to show. Raise --budget."
        )

    def close(self) -> None:
        self._chat.close()
        self.answers.close()

    def _has_more_room(self, reply: Reply) -> bool:
        """Whether the reply was cut off, by a limit that has risen since."""
        return reply.ending == "length" and reply.token_limit < self._chat.reply_tokens

    def _call(self, excerpt: str) -> Answer | None:
        while reply := self._chat(self.prompt.message(excerpt)):
            self.answers.save(excerpt, reply)
            if not self._has_more_room(reply):
                return self._read(reply)
        return None

    def _read(self, reply: Reply) -> Answer:
        if fault := _FAULTY_ENDINGS.get(reply.ending):
            return Answer(None, reply.text, fault)
        label = self.prompt.verdict(reply.text)
        fault = "only reasoning" if reply.ending == "reasoning" else "no verdict"
        return Answer(label, reply.text, fault if label is None else None)

    def _count(self, excerpt: str, answer: Answer, tried_before: bool) -> None:
        """Take note of a new answer, and stop the run after too many unusable ones in a row."""
        if not answer.fault:
            self._unusable_run, self._has_labelled = 0, True
            return
        self._unusable[excerpt] = answer
        if answer.fault == "rejected" and tried_before and self._has_labelled:
            return  # Otherwise every run would stop at the same pages.
        self._unusable_run += 1
        moderated = self._has_labelled and answer.fault in ("rejected", "refused")
        if self._unusable_run >= (MAX_REJECTED_RUN if moderated else MAX_UNUSABLE_RUN):
            raise self._unusable_error(f"{self._unusable_run} replies in a row were unusable")

    def _unusable_error(self, what: str) -> EdusieveError:
        last = next(reversed(self._unusable.values()))
        return EdusieveError(
            f"{what}. The last ({last.fault}) ends: {last.reasoning[-200:]!r}. "
            f"{_ADVICE[str(last.fault)]}."
        )
