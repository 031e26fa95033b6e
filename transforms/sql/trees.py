"""DuckDB with no way to reach a file or the network, and what its parse trees tell of a rule."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

import duckdb

Node = dict[str, Any]

# Without brackets, each of these is the clock only where no column has its name.
CLOCK_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
_CLOCKS = {"now", "today", "ago", "get_current_time", "get_current_timestamp", "txid_current"}
_CLOCKS |= {"current_localtime", "current_localtimestamp", "transaction_timestamp"}
_CLOCKS |= {"pg_conf_load_time", "pg_postmaster_start_time", *CLOCK_WORDS}
# DuckDB makes 0 / 0 a NaN, which is greater than every number.
_DIVISION = """CREATE MACRO "/"(a, b) AS
    CASE WHEN NOT ends_with(system.main."/"(a, b)::TEXT, 'nan') THEN system.main."/"(a, b) END"""
_ORDERED = {"GREATERTHAN": 1, "GREATERTHANOREQUALTO": 1, "LESSTHAN": -1, "LESSTHANOREQUALTO": -1}
_EQUAL = {"EQUAL": 1, "IN": 1, "NOTEQUAL": -1, "NOT_IN": -1}
_EQUAL |= {"NOT_DISTINCT_FROM": 1, "DISTINCT_FROM": -1}


def cursor() -> duckdb.DuckDBPyConnection:
    return _database().cursor()


def parse(sql: str) -> Node:
    duckdb.SQLExpression(sql)  # This raises unless it is one expression.
    [(tree,)] = cursor().execute("SELECT json_serialize_sql(?)", [f"SELECT {sql}"]).fetchall()
    return dict(json.loads(tree)["statements"][0]["node"]["select_list"][0])


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in _children(node):
        yield from walk(child)


def may_change(node: Node) -> bool:
    """Whether its value depends on more than one page's own named columns."""
    name = node.get("function_name", "").lower()
    # In `date.age()`, the parser takes the first argument for a schema.
    arguments = len(_children(node)) + (node.get("schema") not in (None, "", "main"))
    until_today = name == "age" and arguments < 2
    return node["class"] in ("SUBQUERY", "STAR") or name in _CLOCKS | _volatile() or until_today


def compared_with(sql: str, column: str) -> Iterator[str]:
    """The string constants that a rule tests a column against, by =, <>, IN, CASE and the like."""
    for node in walk(parse(sql)):
        sides = _children(node)
        functions = [one.get("function_name") for one in (node, *sides[:1])]
        if functions == ["contains", "list_value"]:  # This is how `x IN ['a', 'b']` is parsed.
            sides += _children(sides[0])
        elif node["type"].removeprefix("COMPARE_") not in _EQUAL:
            continue
        if [column.casefold()] in map(_path, sides):
            strings = (side for side in sides if side.get("literal", {}).get("kind") == "STRING")
            yield from map(_literal, strings)


def slopes(node: Node, column: str, label: str | None) -> set[int]:
    """How a rule moves as a model's score, or its probability of `label`, rises.

    The set holds 1 if it may rise and -1 if it may fall, and is empty if the rule ignores it.
    """
    prefix = column.casefold().removesuffix("probs" if label else "score")
    path, children = _path(node), _children(node)
    if path:
        own = [[f"{prefix}probs", label.casefold()]] if label else [[column.casefold()]]
        return {1} if path in own or (not label and path == [f"{prefix}int_score"]) else set()
    kind = node["type"].removeprefix("COMPARE_")
    name = node.get("function_name")
    if label and kind in _EQUAL and [f"{prefix}label"] in map(_path, children):
        return {_EQUAL[kind] * (1 if label in map(_literal, children) else -1)}
    inner = [slopes(child, column, label) for child in children]
    if kind in _EQUAL or node["class"] in ("BETWEEN", "CASE") or name in ("abs", "%"):
        return {1, -1} if any(inner) else set()
    signs = [1] * len(children)
    if kind in _ORDERED:
        signs = [_ORDERED[kind], -_ORDERED[kind]]
    elif kind == "OPERATOR_NOT" or name in ("-", "/"):
        signs[-1] = -1
    if name in ("*", "/") and any(_literal(child).startswith("-") for child in children):
        signs = [-sign for sign in signs]
    return {sign * slope for sign, found in zip(signs, inner, strict=True) for slope in found}


def _children(tree: Any) -> list[Node]:
    found = []
    for value in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(value, dict) and "class" in value:
            found.append(value)
        elif isinstance(value, dict | list):
            found += _children(value)
    return found


def _path(node: Node) -> list[str]:
    """The names that lead to a column or to a field of one, and none for any other node."""
    if node["type"] in ("ARRAY_EXTRACT", "STRUCT_EXTRACT"):
        holder, field = _children(node)
        return [*_path(holder), _literal(field).casefold()]
    return [name.casefold() for name in node.get("column_names", [])]


def _literal(node: Node) -> str:
    return str(node.get("literal", {}).get("text", ""))


@cache
def _volatile() -> set[str]:
    query = "SELECT function_name FROM duckdb_functions() WHERE stability = 'VOLATILE'"
    return {name for (name,) in cursor().execute(query).fetchall()}


@cache
def _database() -> duckdb.DuckDBPyConnection:
    closed = ["enable_external_access", "python_enable_replacements"]
    closed += ["autoinstall_known_extensions", "autoload_known_extensions"]
    database = duckdb.connect(config={"threads": 1, **dict.fromkeys(closed, False)})
    for statement in (_DIVISION, "SET GLOBAL TimeZone = 'UTC'", "SET lock_configuration = true"):
        database.execute(statement).fetchall()
    return database
