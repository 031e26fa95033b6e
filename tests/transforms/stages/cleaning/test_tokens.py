from functools import cache

from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from edusieve.transforms.stages.cleaning import tokens

PIECES = [
    *" \n\t\xa0\x1c'.é\xad7大",
    "  ",
    "\n\n",
    " the",
    " cat",
    "s",
    "ll",
    " zxqv",
    "<|endoftext|>",
]


@cache
def published():
    return Tokenizer.from_file(str(tokens.vocabulary_file()))


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_the_count_is_that_of_the_published_tokenizer(text):
    assert tokens.count(text) == len(published().encode(text))


def test_a_million_spaces_can_be_counted():
    assert tokens.count(" " * 1_200_000 + "a") == 1_200_000
