from bench.check import is_slower


def test_a_steady_slowdown_is_caught_through_noise():
    assert is_slower([1.0, 1.05, 1.6, 1.02], [1.2, 1.3, 1.25, 1.22])


def test_one_lucky_turn_of_the_base_is_not_a_slowdown():
    assert not is_slower([0.8, 1.01, 1.02, 1.0], [1.0, 1.0, 1.01, 1.01])


def test_a_difference_within_the_tolerance_passes():
    assert not is_slower([1.0, 1.0, 1.0], [1.05, 1.06, 1.05])
