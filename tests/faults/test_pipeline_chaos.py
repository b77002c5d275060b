"""Short runs of the campaigns that `make chaos` runs at length."""

import pytest

from tests.faults.pipeline_chaos import kill_any_node, kill_workers


@pytest.mark.long
@pytest.mark.parametrize("campaign", [kill_workers, kill_any_node])
def test_a_pipeline_survives_kills(campaign, real_device, tmp_path):
    assert campaign(tmp_path, 12, real_device, seed=1)
