"""When tokens and leases are renewed and replaced."""

import pytest

from steppe.model.time import SECOND
from steppe.vault.leases import VaultLease

HUNDRED = VaultLease.granted(100, True, 0)
CASES = {  # term, due, whether a renewal is what is due
    "renewed halfway": (HUNDRED, 50, True),
    "one that cannot be renewed is replaced late": (VaultLease.granted(100, False, 0), 85, False),
    "renewed in full": (HUNDRED.renewed(100, 50 * SECOND), 100, True),
    "cut short by its greatest age": (HUNDRED.renewed(70, 50 * SECOND), 95, False),
    "almost over": (HUNDRED.renewed(5, 50 * SECOND), 50.5, False),
}


@pytest.mark.parametrize("case", CASES)
def test_what_is_due(case):
    term, due, is_renewable = CASES[case]
    assert (term.due_at / SECOND, term.is_renewable) == (due, is_renewable)


def test_no_duration_means_for_ever():
    assert VaultLease.granted(0, False, 0) is None
