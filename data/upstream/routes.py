"""Translates a FastAPI route module into catalog endpoints, by parsing it."""

import ast
import re
from pathlib import Path

from msgspec import UNSET, Struct

from vakra_engine.data.catalog.files import endpoint_faults
from vakra_engine.data.catalog.records import Binding, Endpoint, Parameter, ParameterType, empty_lists
from vakra_engine.data.catalog.shapes import Object
from vakra_engine.data.upstream.replies import ReplyReader, json_literal
from vakra_engine.data.upstream.statements import StatementReader
from vakra_engine.data.upstream.syntax import Unsupported, keyword, parse, text, unsupported

_TYPES: dict[str, ParameterType] = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}

_Handler = ast.FunctionDef | ast.AsyncFunctionDef


class SkippedRoute(Struct, frozen=True):
    route: str
    line: int
    reason: str


class Translation(Struct, frozen=True):
    """One route module. Its endpoints read the database of the domain it is named for."""

    domain: str
    endpoints: tuple[Endpoint, ...]
    skipped: tuple[SkippedRoute, ...]


def translate_module(source: str, path: Path) -> Translation:
    endpoints, skipped = [], []
    for node in parse(source, path).body:
        if not isinstance(node, _Handler) or not node.decorator_list:
            continue
        try:
            endpoints.append(_endpoint(node, path.stem))
        except Unsupported as problem:
            skipped.append(SkippedRoute(_route_label(node), problem.line, problem.reason))
        except RecursionError:
            skipped.append(SkippedRoute(_route_label(node), node.lineno, "it is nested too deeply"))
    return Translation(path.stem, tuple(endpoints), tuple(skipped))


def mounted_modules(app: ast.Module) -> tuple[str, ...]:
    """The modules that `app.py` mounts, in its order."""
    names = []
    for node in app.body:
        match node:
            case ast.Expr(ast.Call(ast.Attribute(attr="include_router"), arguments, options) as call):
                match arguments, options:
                    case [ast.Attribute(ast.Name(module))], []:
                        names.append(module)
                    case _:
                        raise unsupported(call, "a way to mount routes")
    return tuple(dict.fromkeys(names))


def _route_label(handler: _Handler) -> str:
    match handler.decorator_list[0]:
        case ast.Call(args=[ast.Constant(str(route)), *_]) if route.isprintable():
            return route
    return handler.name


def _endpoint(handler: _Handler, module: str) -> Endpoint:
    route, options = _route(handler, module)
    parameters = _parameters(handler)
    body = handler.body[1:] if ast.get_docstring(handler) is not None else list(handler.body)
    sql, bindings = _statement(handler, body, parameters)
    reply, empty = _reply(handler, body)
    endpoint = Endpoint(
        name=options.get("operation_id") or re.sub(r"\W", "_", f"{handler.name}{route}_get"),
        description=options.get("summary") or handler.name.replace("_", " ").title(),
        sql=sql,
        parameters=parameters,
        bindings=None if bindings == tuple(p.name for p in parameters) else bindings,
        reply=reply,
        empty=None if list(empty.items()) == list(empty_lists(reply.fields).items()) else empty,
        path=route,
    )
    if fault := next(endpoint_faults(endpoint), None):
        raise Unsupported(handler, fault)
    return endpoint


def _route(handler: _Handler, module: str) -> tuple[str, dict[str, str]]:
    match handler.decorator_list:
        case [ast.Call(ast.Attribute(ast.Name(), "get"), [path], options)] if all(
            option.arg in ("operation_id", "summary", "description") for option in options
        ):
            route = text(path, "a path")
            if not route.startswith(f"/v1/{module}/") or "{" in route:
                raise Unsupported(path, f"its path must be a constant one below /v1/{module}/")
            return route, {str(option.arg): text(option.value, "a route's option") for option in options}
    raise unsupported(handler.decorator_list[-1], "a route")


def _parameters(handler: _Handler) -> tuple[Parameter, ...]:
    signature = handler.args
    if signature.vararg or signature.kwarg or signature.kwonlyargs or signature.posonlyargs:
        raise Unsupported(handler, "its parameters must all be plain ones")
    defaults = [None] * (len(signature.args) - len(signature.defaults)) + list(signature.defaults)
    return tuple(map(_parameter, signature.args, defaults))


def _parameter(argument: ast.arg, declaration: ast.expr | None) -> Parameter:
    if not isinstance(argument.annotation, ast.Name) or argument.annotation.id not in _TYPES:
        raise unsupported(argument, "a parameter")
    default, description = declaration, None
    match declaration:
        case ast.Call(ast.Name("Query"), [] | [_] as given, options) if all(
            option.arg in ("default", "description") for option in options
        ):
            default = given[0] if given else keyword(declaration, "default")
            description = keyword(declaration, "description")
    required = default is None or (isinstance(default, ast.Constant) and default.value is ...)
    return Parameter(
        argument.arg,
        _TYPES[argument.annotation.id],
        text(description, "a description") if description else "",
        UNSET if required or default is None else json_literal(default),
    )


def _statement(
    handler: _Handler, body: list[ast.stmt], parameters: tuple[Parameter, ...]
) -> tuple[str, tuple[Binding, ...]]:
    """Read the SQL and its bindings, removing the body's statements up to and including `execute`."""
    reader = StatementReader(parameters)
    while body:
        match body.pop(0):
            case ast.Assign([ast.Name(name)], value):
                reader.assign(name, value)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name("cursor"), "execute"), [sql], [])):
                return reader.sql(sql), ()
            case ast.Expr(ast.Call(ast.Attribute(ast.Name("cursor"), "execute"), [sql, values], [])):
                return reader.sql(sql), reader.bindings(values)
            case other:
                raise unsupported(other, "a step before the query")
    raise Unsupported(handler, "it runs no query")


def _reply(handler: _Handler, body: list[ast.stmt]) -> tuple[Object, dict[str, object]]:
    match body:
        case [
            ast.Assign(
                [ast.Name(result)],
                ast.Call(ast.Attribute(ast.Name("cursor"), "fetchone" | "fetchall" as fetch), [], []),
            ),
            ast.If(ast.UnaryOp(ast.Not(), ast.Name(tested)), [ast.Return(ast.Dict() as empty)], []),
            *steps,
            ast.Return(ast.expr() as returned),
        ] if tested == result:
            reader = ReplyReader.after_fetch(result, all_rows=fetch == "fetchall")
        case _:
            reason = "its query must be followed by one fetch, a return for no rows and a return for some"
            raise Unsupported(body[0] if body else handler, reason)
    for step in steps:
        match step:
            case ast.Assign([ast.Name(name)], value):
                reader.assign(name, value)
            case _:
                raise unsupported(step, "a step after the query")
    reply = reader.shape(returned)
    if not isinstance(reply, Object):
        raise unsupported(returned, "a reply, which must be an object")
    return reply, json_literal(empty)
