import pytest
from hypothesis import settings

from nightcrew.config.environment import PROVIDER_KEYS
from tests.support.chats import Chats
from tests.support.crew import Crew
from tests.support.model import ScriptedModel

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_real_home_or_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTCREW_HOME", str(tmp_path / "home"))
    for provider, names in PROVIDER_KEYS.items():
        for name in (*names, f"{provider.upper()}_BASE_URL"):
            monkeypatch.delenv(name, raising=False)


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def crew(tmp_path, model, monkeypatch):
    made = Crew(tmp_path, model.url)
    monkeypatch.chdir(made.work)
    yield made
    made.close()


@pytest.fixture
def chats(crew):
    with Chats() as server:
        crew.configure(channels=server.channels)
        yield server
