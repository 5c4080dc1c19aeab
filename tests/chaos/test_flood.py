import pytest

from tests.chaos.flood import Flood

pytestmark = pytest.mark.slow


def test_every_item_is_handled_once_in_a_short_flood(tmp_path):
    broken, tally = Flood(items=24, kills=3).pour(tmp_path)
    assert broken == []
    assert tally["handled"] == 24 and tally["renumbered folders"]
