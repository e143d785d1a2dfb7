"""Generates a stand-in for each published domain, runs the oracle on it, and prints what that cost.

Repeat a command to carry on after an interruption. The exit status is 1 if anything failed.
"""

import argparse
import json
import shutil
import signal
import sys
from pathlib import Path

import msgspec

from bench.rehearsal.runs import Measurement, run_oracle
from bench.rehearsal.schemas import Schema, cells, read_schemas
from bench.rehearsal.suites import Recipe, generate_suite
from vakra_engine.data.helpers.errors import VakraError, suggest
from vakra_engine.data.helpers.files import replace_atomically
from vakra_engine.data.upstream import find_upstream

REPOSITORY = Path(__file__).resolve().parents[2]
WARM_RUN_CELLS = 20_000_000  # a domain with this many at full scale is run again on the cache that it left

_HEADER = (
    "| Domain | Rows | Suite MB | Generation CPU s | Passed "
    "| CPU s | Wall s | Private MB | Cache MB | Warm CPU s |\n" + "|---" * 10 + "|"
)


class DomainResult(msgspec.Struct):
    domain: str
    rows: int
    tasks: int
    suite_bytes: int
    generation_cpu_s: float
    cache_bytes: int
    cold: Measurement
    warm: Measurement | None

    @property
    def failures(self) -> list[str]:
        warm = self.warm.failures if self.warm else []
        return [
            *self.cold.failures,
            *(f"warm run, {each}" for each in warm if each not in self.cold.failures),
        ]

    @property
    def line(self) -> str:
        entries = (
            self.domain,
            f"{self.rows:,}",
            _megabytes(self.suite_bytes),
            f"{self.generation_cpu_s:.1f}",
            f"{self.cold.passed}/{self.tasks}",
            f"{self.cold.cpu_s:.1f}",
            f"{self.cold.wall_s:.1f}",
            _megabytes(self.cold.private_bytes),
            _megabytes(self.cache_bytes),
            f"{self.warm.cpu_s:.1f}" if self.warm else "",
        )
        return f"| {' | '.join(entries)} |"


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        return _rehearse(options)
    except VakraError as error:
        print(error, file=sys.stderr)
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.rehearsal", description=__doc__)
    add = parser.add_argument
    add("--work", type=Path, default=REPOSITORY / ".benchmarks" / "rehearsal", help="for suites and results")
    add("--schemas", type=Path, default=REPOSITORY.parent / "shared" / "published" / "databases.json")
    add("--upstream", type=Path, help="a copy of upstream's repository (default: $VAKRA_UPSTREAM, or none)")
    add("--scale", type=float, default=1.0, help="the share of the published rows (default: 1)")
    add("--seed", type=int, default=0)
    add("--routes", type=int, default=10, help="how many of each domain's to call; 0 for all (default: 10)")
    add("--domain", action="append", help="repeat for more (default: all, the largest first)")
    add("--keep", action="store_true", help="keep the generated suites, which a later command reuses")
    add("--generate-only", action="store_true", help="generate and keep the suites, and run nothing")
    add("--again", choices=("failed", "all"), help="run these domains although they have a result")
    return parser


def _rehearse(options: argparse.Namespace) -> int:
    if not 0 < options.scale < float("inf") or options.routes < 0 or options.seed < 0:
        raise VakraError("--scale must be above 0, and --routes and --seed at least 0.", "Change them.")
    if not options.schemas.is_file():
        raise VakraError(f"There is no file {options.schemas}.", "Give databases.json with --schemas.")
    schemas = read_schemas(options.schemas)
    for domain in options.domain or ():
        if domain not in schemas:
            raise VakraError(f"Unknown domain {domain!r}.", suggest(domain, schemas))
    recipe = Recipe(options.seed, options.routes, find_upstream(options.upstream))
    _claim_folder(options.work, options.scale, recipe)
    if not recipe.upstream:
        print(
            "Without upstream, starting tables and routes are made from the schemas' keys.", file=sys.stderr
        )

    results = []
    print("" if options.generate_only else _HEADER, flush=True)
    for domain in options.domain or schemas:
        schema = Schema(domain, schemas[domain], options.scale)
        suite, saved = options.work / "suites" / domain, options.work / "results" / f"{domain}.json"
        if options.generate_only:
            print(f"{suite}: {generate_suite(suite, schema, recipe).cpu_s:.1f} s of CPU", flush=True)
            continue
        result = _read_result(saved) if saved.exists() else None
        if result is None or options.again == "all" or (options.again and result.failures):
            result = _run_domain(options.work, schema, recipe, warm=cells(schemas[domain]) >= WARM_RUN_CELLS)
            with replace_atomically(saved) as temporary:
                temporary.write_bytes(msgspec.json.encode(result))
            _write_table(saved.parent)
        if not options.keep:
            shutil.rmtree(suite, ignore_errors=True)
        print(result.line, flush=True)
        results.append(result)
    if results:
        print(_summary(results))
    return int(any(result.failures for result in results))


def _claim_folder(work: Path, scale: float, recipe: Recipe) -> None:
    """Record the settings in the folder, so that suites and results of other settings never mix."""
    settings = {
        "scale": scale,
        "seed": recipe.seed,
        "routes": recipe.routes,
        "upstream": bool(recipe.upstream),
    }
    path = work / "settings.json"
    if not path.exists() and work.exists() and (work.is_file() or any(work.iterdir())):
        raise VakraError(f"{work} holds something other than a rehearsal.", "Choose another with --work.")
    if path.exists() and (earlier := json.loads(path.read_text())) != settings:
        raise VakraError(f"{work} holds a rehearsal with {earlier}.", "Choose another with --work.")
    work.mkdir(parents=True, exist_ok=True)
    with replace_atomically(path) as temporary:
        temporary.write_text(json.dumps(settings))
    (work / "results").mkdir(exist_ok=True)


def _run_domain(work: Path, schema: Schema, recipe: Recipe, *, warm: bool) -> DomainResult:
    suite, runs = work / "suites" / schema.domain, work / "runs" / schema.domain
    tasks, generation_cpu_s = generate_suite(suite, schema, recipe)
    upstream = recipe.upstream and recipe.upstream.root
    shutil.rmtree(runs, ignore_errors=True)
    cache = runs / "cache"
    cold = run_oracle(suite, upstream, runs / "cold", cache, tasks)
    cache_bytes = _bytes_in(cache)
    again = run_oracle(suite, upstream, runs / "warm", cache, tasks) if warm else None
    rows = sum(table.rows for table in schema.tables.values())
    result = DomainResult(
        schema.domain, rows, tasks, _bytes_in(suite), generation_cpu_s, cache_bytes, cold, again
    )
    # Runs with a failure stay, for `vakra report` and `vakra view`.
    shutil.rmtree(cache if result.failures else runs, ignore_errors=True)
    return result


def _read_result(path: Path) -> DomainResult:
    return msgspec.json.decode(path.read_bytes(), type=DomainResult)


def _write_table(folder: Path) -> None:
    results = sorted(map(_read_result, folder.glob("*.json")), key=lambda result: -result.rows)
    (folder / "table.md").write_text(
        "\n".join([_HEADER, *(each.line for each in results), _summary(results), ""])
    )


def _summary(results: list[DomainResult]) -> str:
    runs = [result.cold for result in results]
    total = (
        f"\n{sum(run.passed for run in runs):,} of {sum(result.tasks for result in results):,} tasks passed, "
        f"in {sum(run.cpu_s for run in runs):,.0f} s of CPU "
        f"and at most {_megabytes(max(run.private_bytes for run in runs))} MB of private memory."
    )
    return "\n".join(
        [total, *(f"- {result.domain}: {each}" for result in results for each in result.failures)]
    )


def _megabytes(count: int) -> str:
    return f"{count / 1e6:,.0f}"


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


if __name__ == "__main__":
    # Python's own handler would wait for SQLite, which can take minutes. A kill at any point loses nothing.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(main())
