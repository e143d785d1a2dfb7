"""A suite of slow and quick endpoint tasks, played through `vakra run` by a model that makes no mistake."""

import os
import signal
import subprocess
import time
from contextlib import suppress

from tests.support import suites
from tests.support.command import VAKRA
from tests.support.endpoints import endpoint, write_endpoints
from tests.support.model_server import ModelServer, Script, call, say
from vakra_engine.data.catalog import Parameter
from vakra_engine.store.reader import RunReader

COUNT = endpoint(
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT ?) SELECT count(*) FROM n",
    Parameter("to", "integer"),
    name="count",
)


def write_suite(root, pairs, slow_rows):
    """Writes that many slow tasks, then as many quick ones in two domains. Returns the model for them."""
    tasks = {"harbour": [], "quay": []}
    for number in range(pairs):
        tasks["harbour"].insert(0, slow_rows + number)
        tasks["quay" if number % 2 else "harbour"].append(100 + number)
    turns = {}
    for domain, sizes in tasks.items():
        write_endpoints(root, COUNT, domain=domain)
        inputs, gold = [], []
        for to in sizes:
            query, calls = f"How many steps lead to pier {to}?", [{"name": "count", "arguments": {"to": to}}]
            inputs.append(suites.input_record(f"t{to}", query, domain))
            gold.append(suites.gold_record(f"t{to}", calls, [[to]], query=query, domain=domain))
            turns[query] = [call("count", to=to), say(f"There are {to}.\nANSWER: {to}")]
        suites.write_records(root, 2, "input", inputs, domain)
        suites.write_records(root, 2, "output", gold, domain)
    return ModelServer(Script(by_question=turns))


def outcomes(suite, model, folder, *, concurrency, timeout_s, suspend_s=0):
    """Each task's outcome, from a run with an empty cache that may be suspended amid its queries."""
    flags = [
        "--suite",
        suite,
        "--output",
        folder / "run",
        "--concurrency",
        concurrency,
        "--timeout",
        timeout_s,
    ]
    command = [*VAKRA, "run", "--capability_id", "2", *map(str, [*flags, *model.flags()])]
    environment = {**os.environ, "VAKRA_CACHE": str(folder / "cache")}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:
        try:
            if suspend_s:
                while not any((folder / "cache").glob("endpoints/*.rows")):  # until one slow query has ended
                    assert run.poll() is None, run.stdout.read().decode()
                    time.sleep(0.01)
                run.send_signal(signal.SIGSTOP)
                time.sleep(suspend_s)
                assert run.poll() is None
                run.send_signal(signal.SIGCONT)
            output = run.communicate(timeout=1200)[0].decode()
        finally:
            with suppress(ProcessLookupError):
                run.kill()
    assert run.returncode == 0, output
    with RunReader(folder / "run") as reader:
        return {played.key.uuid: verdict.outcome for played, verdict in reader.records()}
