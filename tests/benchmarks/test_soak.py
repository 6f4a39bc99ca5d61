import pytest

from benchmarks.soak.levelling import judge

ROUNDS = range(60)
CASES = {  # samples, and whether they are level within an allowance of 2
    "flat": ([40] * 60, True),
    "warms up, then stays": ([min(n, 20) * 5 for n in ROUNDS], True),
    "fills and is emptied": ([40 + n % 5 * 100 for n in ROUNDS], True),
    "is caught at work, late on": ([40 + 50 * (n > 45 and n % 2) for n in ROUNDS], True),
    "falls": ([100 - n for n in ROUNDS], True),
    "rises by the allowance": ([40] * 40 + [42] * 20, True),
    "loses one in each round": ([40 + n for n in ROUNDS], False),
    "loses one in five rounds": ([40 + n // 5 for n in ROUNDS], False),
    "leaks under noise": ([40 + n / 4 + n % 3 * 100 for n in ROUNDS], False),
    "leaks after a high start": ([500] * 20 + [40 + n for n in range(40)], False),
    "begins to leak late": ([40 + max(0, n - 40) for n in ROUNDS], False),
}


@pytest.mark.parametrize("case", CASES)
def test_the_levelling_rule(case):
    samples, is_level = CASES[case]
    assert judge(samples, allowance=2).is_level is is_level


def test_too_few_samples_get_no_verdict():
    with pytest.raises(ValueError, match="too few"):
        judge([1] * 8, allowance=2)
