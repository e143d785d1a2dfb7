"""Drafts tasks from SQL: the user's pairs and own tasks, and the chains of generated queries."""

from random import Random

from sqlglot import exp

from vakra_engine.data.records import Family
from vakra_engine.forge.direct_sql import DirectSql, Rows, check_answer, is_volatile
from vakra_engine.forge.drafts import Draft, DraftCall, DraftTurn
from vakra_engine.forge.rejection import Rejected
from vakra_engine.forge.schema.records import Schema
from vakra_engine.forge.tools import statements
from vakra_engine.forge.tools.catalog import CatalogBuilder
from vakra_engine.forge.tools.chains import Chain, translate
from vakra_engine.forge.tools.pair_endpoints import endpoint_call
from vakra_engine.forge.tools.untidy_values import TidinessCheck
from vakra_engine.tool_runtime.protocol import PREVIEW_ROWS


class SqlDrafter:
    """Drafts tasks from SQL that a person wrote, on a database that has no added indexes."""

    def __init__(self, schema: Schema, database: DirectSql, catalog: CatalogBuilder, rng: Random) -> None:
        self._schema = schema
        self._database = database
        self._catalog = catalog
        self._rng = rng
        self._tidiness = TidinessCheck(schema.tables, database)

    def run(self, sql: str) -> tuple[exp.Query, Rows]:
        """Runs a statement, and rejects it unless it has one lasting and true answer."""
        rows = self._database.rows(sql)
        if is_volatile(sql):
            raise Rejected("not_repeatable")
        tree = statements.parse(sql, self._schema.tables)
        self._tidiness.check(tree, rows)
        statements.check_untied(tree, check_answer(rows), self._database)
        return tree, rows

    def draft(self, question: str, capability: int, tree: exp.Query, rows: Rows) -> Draft:
        """Drafts a chain for capability 1, or else one call to an endpoint made from the statement."""
        if capability == 1:
            ways = chains(tree, rows, self._schema, self._rng)
            return Draft(1, (DraftTurn(question, rows),), ways, sql=statements.to_text(tree))
        call = endpoint_call(tree, len(rows[0]), self._schema.tables, self._catalog)
        return Draft(capability, (DraftTurn(question, rows, (DraftCall(call, rows),)),))


def chains(tree: exp.Query, rows: Rows, schema: Schema, rng: Random) -> tuple[Chain, ...]:
    """Translates a statement for each tool family that can give its answer."""
    # The slot-filling tools show only three values of a result, so longer answers need the getters.
    families: list[Family] = ["selection"]
    if len(rows) <= PREVIEW_ROWS:
        families.insert(rng.random() < 0.3, "slot_filling")
    found, rejected = [], Rejected("not_translatable")
    for family in families:
        try:
            found.append(translate(tree, schema.tables, family))
        except Rejected as reason:
            rejected = reason
    if not found:
        raise rejected
    return tuple(found)
