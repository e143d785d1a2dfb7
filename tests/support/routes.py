"""FastAPI route modules of the project's own writing, over the harbour database, and a copy to hold them."""

import json
import sqlite3
from types import SimpleNamespace

from vakra_engine.data.upstream import layout

BY_RIG = '"SELECT name, length, port FROM boat WHERE rig = ? ORDER BY id", (rig,)'
RIG = 'rig: str = Query(..., description="Kind of rig")'


def route(name, reply='{"name": result[0]}', *, query=BY_RIG, signature=RIG, fetch="one", **more):
    steps = [
        more.get("before"),
        f"cursor.execute({query})",
        f"result = cursor.fetch{fetch}()",
        "if not result:",
        "    return " + more.get("empty", '{"name": []}'),
        more.get("after"),
        f"return {reply}",
    ]
    path = f"/v1/{more.get('module', 'harbour')}/{name}"
    return (
        f'@app.get("{path}", operation_id="get_{name}", summary="{more.get("summary", "Finds boats.")}")\n'
        f"async def get_{name}({signature}):\n" + "".join(f"    {step}\n" for step in steps if step)
    )


def _like(pattern, signature="part: str"):
    return {"query": f'"SELECT name FROM boat WHERE name LIKE ?", ({pattern},)', "signature": signature}


# Each supported construct, with arguments that give it rows.
SLOOP = {"rig": "sloop"}
SUPPORTED = {
    "cell": (route("cell"), SLOOP),
    "row": (route("row", '{"boat": result}'), SLOOP),
    "nested": (route("nested", '{"boat": {"name": result[0], "port": result[-1]}, "unit": "m"}'), SLOOP),
    "listed": (route("listed", '{"boat": [result[2], result[0]]}'), SLOOP),
    "joined": (route("joined", '{"label": result[0] + " of " + result[2]}'), SLOOP),
    "column": (route("column", '{"names": [row[0] for row in result]}', fetch="all"), SLOOP),
    "arrays": (route("arrays", '{"boats": result}', fetch="all", empty='{"boats": None}'), SLOOP),
    "objects": (route("objects", '{"b": [{"n": r[0], "l": r[1]} for r in result]}', fetch="all"), SLOOP),
    "head": (route("head", '{"a": result[0][1], "b": [r[0] for r in result[1:]]}', fetch="all"), SLOOP),
    "tail": (route("tail", '{"a": [r[0] for r in result[:-1]], "b": result[-1][1]}', fetch="all"), SLOOP),
    "pinned": (route("pinned", '{"a": [[r[0], result[0][0]] for r in result]}', fetch="all"), SLOOP),
    "ranked": (
        route("ranked", '{"a": [{"rank": i + 1, "n": r[0]} for i, r in enumerate(result[1:])]}', fetch="all"),
        SLOOP,
    ),
    "fallback": (
        route(
            "fallback",
            '{"total": total}',
            query='"SELECT sum(length) FROM boat WHERE rig = ?", (rig,)',
            fetch="all",
            after="total = result[0][0] if result[0][0] is not None else 0",
        ),
        {"rig": "junk"},
    ),
    "pairs": (
        route(
            "pairs",
            '{"a": [dict(row) for row in result]}',
            query='"SELECT substr(name, 1, 2) FROM boat WHERE rig = ?", (rig,)',
            fetch="all",
        ),
        SLOOP,
    ),
    "wrapped": (route("wrapped", **_like("'%' + part + '%'")), {"part": "ann"}),
    "formatted": (route("formatted", **_like("f'{a}%{b}'", "a: str, b: str")), {"a": "S", "b": "g"}),
    "fixed": (route("fixed", **_like("'T%'", "")), {}),
    "optional": (
        route(
            "optional",
            '{"names": [row[0] for row in result]}',
            query='"SELECT name FROM boat WHERE length > ? LIMIT ?", (result, limit)',
            signature='limit: int = Query(2, description="How many"), result: float = Query(...)',
            fetch="all",
        ),
        {"result": 8.5},
    ),
    "spread": (
        route(
            "spread",
            query='"SELECT name FROM boat WHERE id IN (?, ?) AND rig = ?", (*numbers, rig)',
            signature="ids: str, rig: str",
            before="numbers = [int(piece) for piece in ids.split(',')]",
        ),
        {"ids": "2, 3", "rig": "sloop"},
    ),
    "sized": (
        route(
            "sized",
            query='"SELECT count(*) FROM boat WHERE rig IN (" + ",".join(["?"] * len(rigs)) + ") AND id > ?",'
            " tuple(rigs + [least])",
            signature="rigs: str, least: int",
            before="rigs = rigs.split(',')",
        ),
        {"rigs": "sloop,ketch,dinghy", "least": 1},
    ),
}


def write_copy(root, modules):
    """A copy that mounts these modules, given by name as lists of routes, in order."""
    (root / layout.ROUTES_FOLDER).mkdir(parents=True, exist_ok=True)
    mounts = "".join(f"app.include_router({name}.app)\n" for name in modules)
    (root / layout.APP).write_text(mounts, encoding="utf-8")
    for name, routes in modules.items():
        (root / layout.ROUTES_FOLDER / f"{name}.py").write_text("\n".join(routes), encoding="utf-8")
    return root


def run_handler(source, database, arguments):
    """The reference: the reply text from really running a route of ours. Raises what the handler raises."""
    handlers = []
    connection = sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)
    names = {
        "app": SimpleNamespace(get=lambda *_, **__: handlers.append),
        "Query": lambda default=..., **_: default,
        "cursor": connection.cursor(),
    }
    try:
        exec(source, names)
        handlers[0](**arguments).send(None)
    except StopIteration as returned:
        return json.dumps(returned.value, indent=2, allow_nan=False)
    finally:
        connection.close()
