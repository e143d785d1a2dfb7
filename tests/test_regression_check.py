"""How `make bench-check` decides, given the times that its turns report."""

import pytest

from bench.builds import CheckError, copy_commit, core_key
from bench.check import FIRST_TURNS, MOST_TURNS, is_slower, measure


def side(**times):
    """Reports each workload's times in order, then its last one for ever."""
    left = {name: list(each) for name, each in times.items()}

    def turn(chosen):
        return {name: left[name].pop(0) if left[name][1:] else left[name][0] for name in chosen or left}

    return turn


def test_only_the_slower_workload_gets_more_turns_and_fails():
    base, tree = measure(side(same=[1], slow=[1]), side(same=[1.02], slow=[1.2]))
    assert (len(tree["same"]), len(tree["slow"])) == (FIRST_TURNS, MOST_TURNS)
    assert [name for name in base if is_slower(base[name], tree[name])] == ["slow"]


def test_a_busy_spell_on_the_tree_s_turns_is_not_a_slowdown():
    base, tree = measure(side(work=[1]), side(work=[1.5, 1.4, 1.6, 1.3, 1.01]))
    assert not is_slower(base["work"], tree["work"])


def test_one_lucky_turn_of_the_base_is_not_a_slowdown():
    base, tree = measure(side(work=[0.8, 1.02, 0.98, 1.02, 0.98, 1.02]), side(work=[1]))
    assert not is_slower(base["work"], tree["work"])


def test_timing_nothing_is_not_a_pass():
    with pytest.raises(CheckError, match="timed nothing"):
        measure(side(), side())


def test_an_unknown_commit_is_named(tmp_path):
    with pytest.raises(CheckError, match="no-such-commit"):
        copy_commit("no-such-commit", tmp_path)


def test_a_kept_core_is_reused_only_for_the_same_sources_and_flags(tmp_path, monkeypatch):
    def key_after_writing(name):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        with (tmp_path / name).open("a") as file:
            file.write("more\n")
        return core_key(tmp_path)

    keys = [key_after_writing(name) for name in ("setup.py", "setup.py", *["_core/a.pyx", "_core/a.h"] * 2)]
    assert key_after_writing("engine/run.py") == keys[-1]
    monkeypatch.setenv("CFLAGS", "-O0 -DOTHER")
    assert len({*keys, core_key(tmp_path)}) == len(keys) + 1


def test_a_steady_slowdown_is_caught_through_noise():
    assert is_slower([1.0, 1.05, 1.6, 1.02], [1.2, 1.3, 1.25, 1.22])


def test_a_difference_within_the_tolerance_passes():
    assert not is_slower([1.0, 1.0, 1.0], [1.05, 1.06, 1.05])
