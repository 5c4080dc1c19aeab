import time

import pytest

from nightcrew.runs.tables import runs


@pytest.fixture
def past_run(crew):
    """Store a run that ended this many days ago, or is open since then."""

    def store(run_id, days=0, status="succeeded", **columns):
        at = time.time() - days * 86400
        ended = at if status in ("succeeded", "failed", "skipped") else None
        row = {"id": run_id, "root": run_id, "spec": {"prompt": "Hi"}, "status": status, "background": True}
        crew.home.db.execute(runs.insert(), row | {"queue": "", "created_at": at, "finished_at": ended} | columns)

    return store
