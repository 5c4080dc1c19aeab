import pytest

from tests.chaos.storm import Storm

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_every_promise_holds_in_a_short_storm(database, tmp_path, request):
    url = request.getfixturevalue("postgres").new_database() if database == "postgres" else None
    broken, tally = Storm(runs=40, kills=4, database_url=url).blow(tmp_path)
    assert broken == []
    assert all(tally[what] for what in ("delivered", "approvals", "model errors", "freezes", "clock jumps"))


def test_the_storm_finds_a_guard_that_is_switched_off(tmp_path):
    broken, _ = Storm(runs=20, kills=4, guard=False).blow(tmp_path)
    assert any("happened 2 times" in promise for promise in broken)
