from tests.faults.storm import storm


def test_kills_under_load_lose_nothing_and_start_nothing_twice(daemon):
    assert "Differences: 0" in storm(daemon, kills=3)
