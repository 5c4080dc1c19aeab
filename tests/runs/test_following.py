import json
import signal
import threading

import pytest

from nightcrew.runs.follow import Follower, Words
from tests.support.crew import eventually
from tests.support.model import KEY, Say

pytestmark = pytest.mark.both_databases


@pytest.fixture
def halted(crew, model):
    """A detached run whose reply stops halfway, until the event is set."""
    go_on = threading.Event()
    model.says(Say(f"The key {KEY} is the first half. And the rest.", halt=(56, go_on)))
    yield crew.json("run", "Go", "--detach")["id"], go_on
    go_on.set()


def test_a_late_follower_gets_the_reply_so_far_without_secrets_and_it_is_not_journaled(crew, halted):
    run_id, go_on = halted
    follower = Follower(crew.home, run_id, words=True)
    [words] = eventually(lambda: [news for _, news in follower.read() if isinstance(news, Words)])
    assert (words.offset, words.text[:8], KEY in words.text) == (0, "The key ", False)
    assert "The key" not in json.dumps(crew.json("runs", "logs", run_id))
    go_on.set()
    assert crew("runs", "wait", run_id).out.endswith("And the rest.\n")


def test_logs_show_words_as_they_come_and_a_frozen_follower_holds_nothing_up(crew, halted):
    run_id, go_on = halted
    follower, shown = crew.spawn("runs", "logs", "--follow", run_id), ""
    while "first" not in shown:
        shown += follower.stdout.read(1) or pytest.fail(shown)
    follower.send_signal(signal.SIGSTOP)
    go_on.set()
    crew.run_with("succeeded")
    follower.send_signal(signal.SIGCONT)
    assert (shown + follower.stdout.read()).count("is the first half. And the rest.") == 1
