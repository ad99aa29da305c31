"""Tells when a cached call may have used the tables of DuckDB's default connection."""

from types import FunctionType

import duckdb

from achar._fingerprint.usage import usage_of

_QUERIES = frozenset(("execute", "query", "sql", "table", "view"))
_TABLES = "select 1 from information_schema.tables limit 1"


def doubt(functions: list[FunctionType]) -> str | None:
    if any(map(_queries, functions)) and duckdb.sql(_TABLES).fetchall():
        return "may have used the tables of DuckDB's default connection"
    return None


def _queries(function: FunctionType) -> bool:
    """Whether it has `duckdb.sql` or the like, with the module under any global name."""
    return any(
        chain and chain[0] in _QUERIES
        for name, chains in usage_of(function.__code__).chains.items()
        if name == "duckdb" or function.__globals__.get(name) is duckdb
        for chain in chains
    )
