"""A suite of any size whose tasks take three calls, and a script that plays it as a model would."""

import sqlite3
from contextlib import closing

from tests.support.model_server import Script, call, say
from tests.support.suites import gold_record, input_record, write_records
from vakra_engine.data.catalog import Catalog, Endpoint, Parameter, first_row, write_catalog
from vakra_engine.store.reader import RunReader

_HOPS = (("boat", "port"), ("port", "island"), ("island", "berths"))
WRONG_EVERY = 4


def write_fleet(root, tasks, domains=1, tools=3):
    """`tasks` in each domain. Every task has rows of its own, so no call is answered from a memo."""
    for domain in map(domain_name, range(domains)):
        _write_database(root, domain, tasks)
        write_catalog(root / "catalog" / f"{domain}.json", Catalog(endpoints=_endpoints(domain, tools)))
        inputs = [input_record(f"{domain}-{n}", question(n), domain) for n in range(tasks)]
        write_records(root, 3, "input", inputs, domain)
        write_records(root, 3, "output", [_gold(domain, n) for n in range(tasks)], domain)
    return root


def fleet_script(tasks, **settings):
    """Makes gold's calls, then answers wrongly once in `WRONG_EVERY` tasks."""

    def turns(number):
        berths = _row(number)[3] + (0 if number % WRONG_EVERY else 500_000)
        return [*(call(each["name"], each["arguments"]) for each in _calls(number)), say(f"It has {berths}.")]

    return Script(by_question={question(number): turns(number) for number in range(tasks)}, **settings)


def domain_name(number):
    return f"sea_{number}"


def question(number):
    return f"How many berths has the island where 'Boat {number}' lies?"


def stored(folder):
    with RunReader(folder) as reader:
        return list(reader.records())


def results(folder):
    """All that must be the same however a run was carried out."""
    return [
        (t.key, t.trial, t.ending, t.answer, t.steps, t.offered, v.outcome, v.cause)
        for t, v in stored(folder)
    ]


def _row(number):
    return f"Boat {number}", f"Port {number}", f"Island {number}", 100_000 + 7 * number


def _calls(number):
    return [
        {"name": f"get_{wanted}_by_{known}", "arguments": {known: value}}
        for (known, wanted), value in zip(_HOPS, _row(number), strict=False)
    ]


def _gold(domain, number):
    responses = [[[value]] for value in _row(number)[1:]]
    return gold_record(
        f"{domain}-{number}", _calls(number), responses[-1], responses, question(number), domain
    )


def _write_database(root, domain, rows):
    path = root / "databases" / domain / f"{domain}.sqlite"
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE mooring (boat UNIQUE, port UNIQUE, island UNIQUE, berths)")
        database.executemany("INSERT INTO mooring VALUES (?, ?, ?, ?)", map(_row, range(rows)))


def _endpoints(domain, count):
    def endpoint(name, description, known, wanted):
        return Endpoint(
            name=name,
            description=description,
            sql=f"SELECT {wanted} FROM mooring WHERE {known} = ?",
            parameters=(Parameter(known, "string", f"The name of the {known}, as the register spells it"),),
            reply=first_row(wanted),
        )

    needed = [
        endpoint(f"get_{b}_by_{a}", f"In {domain}, find the {b} for a given {a}", a, b) for a, b in _HOPS
    ]
    spare = [
        endpoint(
            f"get_cargo_manifest_{number}",
            f"Look up the cargo manifest that the customs house of {domain} filed in ledger {number}",
            "port",
            "boat",
        )
        for number in range(count - len(needed))
    ]
    return (*needed, *spare)
