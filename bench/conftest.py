from bench.measure import FIGURES, SMOKE
from tests.conftest import _own_cache_and_no_ambient_upstream, shared, upstream_dir

__all__ = ["_own_cache_and_no_ambient_upstream", "shared", "upstream_dir"]


def pytest_terminal_summary(terminalreporter):
    if FIGURES and not SMOKE:
        terminalreporter.section("figures")
        for what, measured, target in FIGURES:
            terminalreporter.line(f"{what}: {measured}" + (f"  [target: {target}]" if target else ""))
