"""What every side is given to do, and how two costs are compared."""

import gzip
import json

from bench.measure import size

DOMAIN = "superhero"
ENDPOINT_TASKS = "train/capability_2_dashboard_apis"
# The engine's marginal costs are small beside its start, so each size is the best of several processes.
ENGINE_ROUNDS = size(7, 1)


def vectors(shared, name):
    with gzip.open(shared / "vectors" / f"{name}.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]


def recorded_calls(shared):
    """The domain's distinct endpoint calls that succeed."""
    found = {
        json.dumps(each["calls"][0], sort_keys=True): each["calls"][0]
        for each in vectors(shared, "endpoints")
        if each["domain"] == DOMAIN and each["responses"][0].startswith("{")
    }
    return list(found.values())


def gold_records(shared):
    path = shared / "suite" / ENDPOINT_TASKS / "output" / f"{DOMAIN}.json"
    return json.loads(path.read_text(encoding="utf-8"))[: size(None, 3)]


def answer_of(record):
    return "The answer is: " + ", ".join(str(cell) for row in record["output"][0]["answer"] for cell in row)


def marginal_ms(cpu_s_of, few, many, rounds=1):
    """What one more unit costs. The sizes take turns, so that a busy spell meets both."""
    small, large = zip(*((cpu_s_of(few), cpu_s_of(many)) for _ in range(rounds)), strict=True)
    return 1_000 * (min(large) - min(small)) / (many - few)


def ratio(peer, engine):
    return f"{peer / engine:,.0f} times" if min(peer, engine) > 0 else "lost in noise"
