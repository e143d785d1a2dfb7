import signal

import pytest

from tests.support.slow_and_quick import outcomes, write_suite


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs SIGSTOP")
@pytest.mark.parametrize(("concurrency", "suspend_s"), [(1, 0), (500, 3)])
def test_slow_and_quick_tasks_all_pass_at_any_concurrency_and_through_a_suspension(
    tmp_path, concurrency, suspend_s
):
    with write_suite(tmp_path / "suite", pairs=4, slow_rows=1_200_000) as model:
        found = outcomes(
            tmp_path / "suite", model, tmp_path, concurrency=concurrency, timeout_s=1, suspend_s=suspend_s
        )
    assert list(found.values()) == ["pass"] * 8
