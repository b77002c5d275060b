"""Short runs of the campaign that `make chaos` runs at length."""

import pytest

from tests.faults.bridge_chaos import campaign
from tests.support.shares import can_have_hosts


@pytest.mark.long
@pytest.mark.parametrize("may_lose", [False, True])
def test_two_hosts_survive_faults(may_lose, tmp_path):
    if not can_have_hosts():
        pytest.skip("it needs a mount namespace")
    assert campaign(tmp_path, 10, "cpu", seed=3, may_lose=may_lose)["rows"]
