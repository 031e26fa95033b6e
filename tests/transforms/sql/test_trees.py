import pytest

from edusieve.transforms.sql import trees


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("label = 'tpyo'", ["tpyo"]),
        ("'A' <> \"Label\" AND lang = 'en'", ["A"]),
        ("label IN ('a', 1, NULL) OR NOT (label NOT IN ('b', ''))", ["a", "b", ""]),
        ("label IN ['a', 'b'] AND lang IN ['en']", ["a", "b"]),
        ("label IS DISTINCT FROM 'a' AND label IS NOT DISTINCT FROM 'b'", ["a", "b"]),
        ("CASE label WHEN 'a' THEN 'x' WHEN 'b' THEN 'y' END = 'x'", ["a", "b"]),
        ("lower(label) = 'a' OR label LIKE 'b%' OR label > 'c' OR contains(label, 'd')", []),
        ("tox_label = 'a' OR meta.label = 'b' OR label = other", []),
    ],
)
def test_the_strings_that_a_column_is_compared_with(sql, expected):
    assert list(trees.compared_with(sql, "label")) == expected


@pytest.mark.parametrize(("test", "slope"), [("IS DISTINCT FROM", -1), ("IS NOT DISTINCT FROM", 1)])
def test_a_label_that_is_tested_as_distinct_has_a_slope(test, slope):
    assert trees.slopes(trees.parse(f"label {test} 'toxic'"), "probs", "toxic") == {slope}
