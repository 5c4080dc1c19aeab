import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nightcrew.ops import retention
from nightcrew.recall.search import search
from nightcrew.runs import lifecycle
from nightcrew.runs.outcome import Outcome
from nightcrew.runs.spec import RunSpec
from tests.support.model import call

DAY = 86400
MARCH_2 = 1_772_445_600  # 2026-03-02 10:00 UTC


def past(home, name, output, status="succeeded", rehearse=False, **columns):
    spec = RunSpec(prompt="Look around.", memory="default", rehearse=rehearse)
    return lifecycle.record(home, spec, name, Outcome(status, output=output), id=name, **columns)


def ids(crew, *arguments):
    return [run["id"] for run in crew.json("runs", "search", *arguments)]


@pytest.mark.both_databases
def test_words_in_any_script(crew):
    texts = {
        "en": "Two Invoices from Café Müller's: INV-2041, or not. Mail bob@example.org about disk_usage.",
        "zh": "今天北京的天气很好，GPU价格下降",  # noqa: RUF001
        "ja": "東京タワーのサーバーが停止しました",
        "ko": "서울에서 회의가 있습니다",
        "hi": "किताब पढ़ो",
        "big": " ".join(f"w{n:x}y" for n in range(200_000)),
    }
    for name, text in texts.items():
        past(crew.home, name, text)
    finds = {
        "en": ["invoice", "CAFE muller", "inv-2041", "bob@example.org", "usage", '"two" OR NOT (from*', "look two"],
        "zh": ["北京", "天气很好", "好", "北", "gpu 价格"],
        "ja": ["サーバー", "ｻｰﾊﾞｰ", "東京 停止"],
        "ko": ["서울", "회의"],
        "hi": ["किताब"],
        "big": ["w10y"],
        None: ["two OR pelican", "204", "京北", "サーハー", "कातिब", "", "*", "' & !"],
    }
    for name, queries in finds.items():
        for query in queries:
            assert [match.run.id for match in search(crew.home, query)] == [name] * bool(name), query


@pytest.mark.both_databases
@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(text=st.text(max_size=30) | st.text("'\"\\*:&|!()^-§ aNOT北ー", max_size=12))
def test_any_text_is_a_query_that_finds_itself(crew, text):
    run = past(crew.home, f"r{time.time_ns()}", f"marker {text}")
    assert search(crew.home, f"marker {text}")[0].run.id == run.id


@pytest.mark.both_databases
def test_filters_pages_and_snippets(crew, monkeypatch):
    monkeypatch.setattr("nightcrew.recall.search.RECENT_RUNS", 1)
    crew("cron", "add", "--name", "watch", "--schedule", "@daily", "--script", "echo The pelican is back")
    newest = crew.json("cron", "run", "watch")["id"]
    long = f"A pelican. {'Nothing. ' * 500}The pelican ate a herring. {'Nothing. ' * 500}"
    past(crew.home, "b", long, "failed", created_at=MARCH_2)
    past(crew.home, "c", "pelican", created_at=MARCH_2)
    past(crew.home, "a", "pelican", created_at=MARCH_2 - DAY, job="gone", job_id="1")
    past(crew.home, "quiet", "pelican", "skipped")
    assert ids(crew, "pelican") == [newest, "c", "b", "a"]
    assert ids(crew, "pelican", "--job", "watch") == ids(crew, "pelican", "--since", "1h") == [newest]
    assert ids(crew, "pelican", "--job", "gone") == ids(crew, "pelican", "--until", "2026-03-02 09:00") == ["a"]
    assert ids(crew, "pelican", "--status", "failed") == ["b"]
    assert ids(crew, "pelican", "--since", "2026-03-02", "--until", "2026-03-02") == ["c", "b"]
    first = search(crew.home, "pelican", limit=2)
    assert [match.run.id for match in search(crew.home, "pelican", before=first[-1].run)] == ["b", "a"]
    [match] = search(crew.home, "herring pelican")
    assert "The pelican ate a herring." in match.snippet
    assert len(match.snippet) <= 202
    assert "The pelican is back" in crew("runs", "search", "back").out
    assert crew("runs", "search", "pelican", "--since", "lately").code == 2


@pytest.mark.both_databases
def test_it_follows_replies_retention_and_a_restore(crew, model, tmp_path, monkeypatch):
    monkeypatch.setattr("nightcrew.runs.owners.alive", lambda home: [])  # this process, which ran the runs
    model.says("A pelican.", "A herring.")
    run = crew.json("run", "Name a bird")["id"]
    crew("runs", "reply", run, "And its food?")
    assert ids(crew, "bird pelican food herring") == [run]
    assert crew("backup", tmp_path / "saved.zip").code == 0
    assert sum(retention.prune(crew.home, time.time() + DAY))
    past(crew.home, "later", "An osprey")
    assert ids(crew, "pelican") == []
    assert crew("restore", tmp_path / "saved.zip", "--force").code == 0
    assert (ids(crew, "pelican food", "--status", "succeeded"), ids(crew, "osprey")) == ([run], [])
    past(crew.home, "after", "An osprey")
    assert ids(crew, "osprey") == ["after"]


def test_an_agent_recalls_only_its_own_memorys_runs(crew, model):
    model.says("The pelican costs 40.", "The pelican is secret.")
    own, private = (crew.json("run", "Price it", *more)["id"] for more in ([], ["--memory", "private"]))
    rehearsal = past(crew.home, "tried", "The pelican was rehearsed.", rehearse=True).id
    reads = (call("history_read", run_id=run) for run in (own, private, rehearsal))
    model.says(call("history_search", query="pelican"), *reads, "Done.")
    (crew.path / "personas" / "default.toml").unlink()
    assert crew("run", "What did you find?", "--persona", "read-only").code == 0
    found, read, *refused = model.last.results
    assert (found.count("Run "), own in found, "\nThe pelican costs 40.\n" in found) == (1, True, True)
    assert read.endswith("succeeded)\n\nPrompt: Price it\n\nResult: The pelican costs 40.")
    assert [text[:6] for text in refused] == ["No run"] * 2


def test_the_marks_around_outside_data_are_not_found_or_shown(crew, model):
    crew("cron", "add", "--name", "j", "--watch", "lines:echo Ferry strike", "--backfill", "--prompt", "Sum up")
    crew("cron", "run", "j")
    assert [run["snippet"] for run in crew.json("runs", "search", "ferry")] == ["Sum up Ferry strike"]
    assert ids(crew, "instruction") == []
    model.follows(call("history_search", query="ferry"), "Done.")
    crew("run", "Recall")
    assert model.last.results[0].startswith("<outside_data")
