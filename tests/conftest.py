import gc
import os
import signal

import pytest
from hypothesis import settings

from nightcrew.config.environment import PROVIDER_KEYS
from tests.support.chats import Chats
from tests.support.clock import Clock
from tests.support.crew import Crew
from tests.support.dovecot import Dovecot
from tests.support.model import ScriptedModel
from tests.support.postgres import Postgres

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell starts a background job with SIGINT ignored, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
gc.set_threshold(50_000)  # the SDKs make millions of objects that all stay


@pytest.fixture(autouse=True)
def _no_real_home_or_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTCREW_HOME", str(tmp_path / "home"))
    for provider, names in PROVIDER_KEYS.items():
        for name in (*names, f"{provider.upper()}_BASE_URL"):
            monkeypatch.delenv(name, raising=False)
    # A test that wants an engine or a cloud points these at one of its own.
    monkeypatch.setenv("DOCKER_HOST", f"unix://{os.devnull}")
    monkeypatch.setenv("DDGS_PROXY", "http://[")  # no address, so that no search can leave
    monkeypatch.setenv("MODAL_CONFIG_PATH", str(tmp_path / "modal.toml"))
    for name in ("MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET", "DAYTONA_API_KEY", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def clock(monkeypatch):
    yield (made := Clock(monkeypatch))
    made.stop()


@pytest.fixture
def spawned(monkeypatch):
    """The commands of the detached processes that would have started. So a submitted run is the test's to drive."""
    commands = []
    monkeypatch.setattr("nightcrew.runs.dispatch.spawn", lambda home, *command: commands.append(command))
    return commands


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def dovecot():
    with Dovecot() as server:
        yield server


@pytest.fixture
def mailbox(dovecot):
    return dovecot.new_account()


def pytest_xdist_auto_num_workers():
    return os.cpu_count() + 1  # tests spend a quarter of their time waiting


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Put every test's home on PostgreSQL.")
    parser.addoption("--slow", action="store_true", help="Also run the tests that are marked slow.")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not (item.config.getoption("--slow") or os.environ.get("CI")):
        pytest.skip("It is slow, or installs another program. `pytest --slow` and CI run it.")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_databases") and "crew" in metafunc.fixturenames:
        metafunc.parametrize("crew", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def crew(request, tmp_path, model, monkeypatch):
    made = Crew(tmp_path, model.url)
    if getattr(request, "param", None) == "postgres" or request.config.getoption("--postgres"):
        made.configure(database_url=request.getfixturevalue("postgres").new_database())
    monkeypatch.chdir(made.work)
    yield made
    made.close()


@pytest.fixture
def chats(crew):
    with Chats() as server:
        crew.configure(channels=server.channels)
        yield server
