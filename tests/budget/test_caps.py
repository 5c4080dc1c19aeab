import asyncio
import json
import threading
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pytest
import time_machine
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import Engine, event, select
from sqlalchemy.exc import IntegrityError

from nightcrew.budget import accounts, meter
from nightcrew.budget.ledger import Payer, ledger, reservations
from nightcrew.budget.meter import BudgetError, Quote
from nightcrew.runs import journal
from nightcrew.runs.entries import ModelFault, Usage, every
from nightcrew.runs.tables import runs
from tests.support.crew import eventually
from tests.support.http import Response
from tests.support.model import Say, call, error, streamed

STEP = call("shell_exec", command="echo $RANDOM $RANDOM")
# At a price of 1,000 USD for a million output tokens, and none for input, a token costs a tenth of a cent.
BY_THE_WORD = {"price": {"input": 0, "output": 1000}, "max_output_tokens": 100}


def costing(usd, text="Done.", calls=(), **options):
    return Say(text, list(calls), usage={"completion_tokens": round(usd * 1000)}, **options)


def entries(crew):
    return crew.home.db.rows(select(ledger).order_by(ledger.c.id))


def spent(crew, *options):
    return crew.json("budget", "show", *options)["spend"]["today_usd"]


def faults(crew, run):
    return [entry.fault for entry in every(ModelFault, journal.read(crew.home, run["id"]))]


def output_limit(asked):
    return asked.get("max_completion_tokens") or asked["max_tokens"]


@pytest.mark.parametrize("whose", [(), ("--persona", "default")])
@pytest.mark.parametrize("cap", ["--daily", "--monthly", "--lifetime", "--per-call"])
def test_a_cap_of_zero_blocks_every_paid_call_and_no_free_one(crew, model, cap, whose):
    crew("budget", "set", cap, "0.0", *whose)
    run = crew.json("run", "Go")
    assert (run["status"], run["reason"], faults(crew, run), model.requests) == ("failed", "budget", ["budget"], [])
    assert f"{' '.join(['budget set', *whose, cap])} USD" in run["error"]
    config = crew.path / "config.yaml"
    config.write_text(config.read_text().replace("3.0", "0").replace("15.0", "0"))
    assert crew.json("run", "Go")["status"] == "succeeded"


@pytest.mark.both_databases
def test_a_persona_spends_its_own_budget_and_the_one_over_all(crew, model):
    crew.configure_model(**BY_THE_WORD)
    crew.configure(budget={"daily_usd": 0.35})
    (crew.path / "personas" / "ops.toml").write_text('[persona]\nid = "ops"\n[persona.budget]\ndaily_usd = 0.1\n')
    model.says(costing(0.1))
    errors = [crew.json("run", "Go", "--persona", name)["error"] for name in ["ops"] * 2 + ["default"] * 3]
    assert [bool(error) for error in errors] == [False, True, False, False, True]
    assert "persona 'ops'" in errors[1]
    assert "all personas" in errors[4]
    assert (spent(crew), spent(crew, "--persona", "ops")) == (0.3, 0.1)


def test_a_tree_shares_its_roots_max_cost(crew, model):
    crew.configure_model(**BY_THE_WORD)
    model.says(costing(0.1, calls=call("spawn_subagent", prompt="Go on").calls * 5))
    run = crew.json("run", "Go", "--max-cost", 0.75)
    assert (run["reason"], run["total_cost_usd"], len(model.requests)) == ("budget", 0.7, 7)
    assert faults(crew, run) == ["max_cost"]


def test_a_cap_that_cannot_be_enforced_refuses_and_says_why(crew, model):
    crew.configure_model(price=None)
    assert crew.json("run", "Go")["usage"]["cost_usd"] is None
    assert crew.json("budget", "show")["unpriced_calls"] == 1
    run = crew.json("run", "Go", "--max-cost", 5)
    assert (run["reason"], len(model.requests)) == ("budget", 1)
    assert "price of the model 'work' is unknown" in run["error"]


def test_a_persona_file_that_breaks_during_a_run_lifts_no_cap(crew, model):
    model.says(lambda _: (crew.path / "personas" / "default.toml").write_text("[persona") and STEP)
    run = crew.json("run", "Go")
    assert (run["reason"], len(model.requests)) == ("budget", 1)
    assert "default.toml:1" in run["error"]


def test_a_new_cap_reaches_a_run_in_progress_which_resumes_once_it_is_raised(crew, model):
    model.says(lambda _: accounts.change(crew.home, "default", {"daily_usd": 0}) and STEP, "Done.")
    run = crew.json("run", "Go")
    assert (run["reason"], run["tool_calls"]) == ("budget", 1)
    crew("budget", "set", "--persona", "default", "--daily", 5)
    assert crew.json("runs", "resume", run["id"])["status"] == "succeeded"


def test_a_run_that_reached_its_max_cost_goes_on_under_a_higher_one(crew, model, monkeypatch):
    crew.configure_model(**BY_THE_WORD)
    model.says(costing(0.1, calls=STEP.calls), costing(0.1, "Done."))
    run = crew.json("run", "Go", "--max-cost", 0.1)
    assert f"runs resume {run['id']} --max-cost USD" in run["error"]
    assert "--max-cost: " in crew("runs", "resume", run["id"], "--max-cost", "lots").err
    with monkeypatch.context() as inside:
        inside.setenv("NIGHTCREW_RUN", "another")
        assert "a run cannot change a budget" in crew("runs", "resume", run["id"], "--max-cost", 9).err
    assert crew.json("runs", "show", run["id"])["status"] == "failed"
    assert crew.json("runs", "resume", run["id"], "--max-cost", 0.11)["reason"] == "budget"
    run = crew.json("runs", "resume", run["id"], "--max-cost", 0.2)
    assert (run["output"], run["usage"]["cost_usd"], len(model.requests)) == ("Done.", 0.2, 2)


def test_the_warning_and_a_soft_breach_are_each_told_once(crew, model, chats):
    crew.configure_model(**BY_THE_WORD)
    crew.configure(budget={"daily_usd": 0.5, "hard_cap": False}, approvals={"notify": "notify:telegram"})
    model.says(costing(0.1))
    told = [crew("run", "Go") for _ in range(7)]
    assert [ran.code for ran in told] == [0] * 7
    assert [index for index, ran in enumerate(told) if "80%" in ran.err] == [3]
    assert [index for index, ran in enumerate(told) if "Over budget" in ran.err] == [5]
    assert len(chats.telegram) == 2


def test_with_little_room_the_reply_is_shortened_and_a_cut_blames_the_cap(crew, model):
    crew.configure_model(price=BY_THE_WORD["price"])
    assert crew.json("run", "Go", "--max-cost", 1)["status"] == "succeeded"
    assert output_limit(model.last) == 1000
    model.says(costing(1, "Half", finish="length"))
    run = crew.json("run", "Go", "--max-cost", 1)
    assert (run["reason"], run["usage"]["cost_usd"]) == ("budget", 1)
    assert "--max-cost" in run["error"]


def test_a_long_conversation_can_use_most_of_its_cap(crew, model):
    model.says(STEP)
    run = crew.json("run", "word " * 20_000, "--max-cost", 0.5)
    assert run["reason"] == "budget"
    assert 0.4 < run["usage"]["cost_usd"] <= 0.5


def test_cached_tokens_are_counted_at_their_price_in_exact_units(crew, model):
    crew.configure_model(price={"input": 3, "output": 15, "cache_read": 0.3})
    model.says(Say("Ok", usage={"prompt_tokens": 1001, "prompt_tokens_details": {"cached_tokens": 901}}))
    crew("run", "Go")
    [entry] = entries(crew)
    assert (entry["cost"], entry["cache_read_tokens"]) == (100 * 3000 + 901 * 300 + 20 * 15000, 901)


@pytest.mark.both_databases
def test_the_ledger_is_append_only_and_outlives_its_runs(crew):
    crew("run", "Go", "--max-cost", 1)
    for statement in (ledger.delete(), ledger.update().values(cost=0)):
        with pytest.raises(IntegrityError, match="append-only"):
            crew.home.db.execute(statement)
    crew.home.db.execute(runs.delete())
    assert entries(crew)[0]["cost"] / 10**9 == spent(crew) > 0


@pytest.mark.parametrize(
    ("step", "run_limit", "request_limit", "charge"),
    [(error(401), 60, 60, 0), (Response(stalls=True), 60, 1, 0.1), (Response(stalls=True), 3, 60, 0.1)],
)
def test_a_call_left_in_flight_is_charged_and_a_refused_one_is_not(crew, model, step, run_limit, request_limit, charge):
    crew.configure_model(**BY_THE_WORD, request_timeout=request_limit)
    model.says(step)
    run = crew.json("run", "Go", "--max-cost", 1, "--timeout", run_limit)
    assert not crew.home.db.rows(select(reservations))
    assert run["usage"]["cost_usd"] == spent(crew) == charge
    assert all(entry["estimated"] for entry in entries(crew))


@pytest.mark.parametrize(
    "lost", [Response(drops=True), streamed({"id": "1", "choices": [{"index": 0, "delta": {"content": "Half"}}]})]
)
def test_a_reply_that_was_lost_on_the_way_counts_against_the_cap(crew, model, lost):
    crew.configure_model(**BY_THE_WORD)
    model.says(lost)
    run = crew.json("run", "Go", "--max-cost", 0.1)
    assert (run["reason"], spent(crew), len(model.requests)) == ("budget", 0.1, 1)


@pytest.mark.both_databases
def test_the_reservation_of_a_killed_process_is_charged_as_an_estimate(crew, model):
    crew.configure_model(**BY_THE_WORD)
    crew.configure(budget={"daily_usd": 0.15})
    model.says(Response(stalls=True))
    process = crew.spawn("run", "Go")
    eventually(lambda: model.requests)
    assert spent(crew) == 0
    process.kill()
    process.wait()
    assert crew.json("run", "Go")["reason"] == "budget"
    assert [(entry["cost"], entry["estimated"]) for entry in entries(crew)] == [(10**8, True)]
    assert "of the lifetime spend is the worst case" in crew("budget", "show").err


@pytest.mark.both_databases
def test_a_call_waits_for_reservations_and_is_refused_only_for_what_is_spent(crew):
    crew.configure(budget={"daily_usd": 1.5})
    home, quote = crew.home, Quote("work", lambda usage: 10**9, 1, 1)

    async def calls():
        first = await meter.reserve(home, Payer("default"), quote)
        second, third = (asyncio.create_task(meter.reserve(home, Payer("default"), quote)) for _ in range(2))
        assert not (await asyncio.wait([second, third], timeout=0.2))[0]
        meter.settle(home, first, Usage(cost=10**8))
        meter.settle(home, await second, Usage(cost=10**9))
        with pytest.raises(BudgetError, match=r"\$0\.4000 left"):
            await third

    asyncio.run(calls())


def test_a_call_that_returns_after_it_was_given_up_is_charged_once(crew):
    crew.configure(budget={"lifetime_usd": 5})
    ticket = asyncio.run(meter.reserve(crew.home, Payer("default"), Quote("work", lambda usage: 10**9, 1, 1)))
    crew.home.db.execute(reservations.update().values(expires_at=0))
    assert spent(crew) == 1
    meter.settle(crew.home, ticket, Usage(cost=10**8))
    assert spent(crew) == 0.1


@pytest.mark.both_databases
def test_days_and_months_follow_the_time_zone(crew, model):
    crew.configure_model(**BY_THE_WORD)
    crew.configure(timezone="Asia/Tokyo", budget={"daily_usd": 0.1})
    model.says(costing(0.1))
    with time_machine.travel(datetime(2027, 1, 31, 14, tzinfo=UTC)) as clock:
        assert [crew("run", "Go").code for _ in range(2)] == [0, 1]
        clock.shift(3600)
        assert crew("run", "Go").code == 0
        assert crew.json("budget", "show")["spend"] == {"today_usd": 0.1, "mtd_usd": 0.1, "lifetime_usd": 0.2}
        days = {day["day"]: day["cost_usd"] for day in accounts.spend_by_day(crew.home, days=3)}
        assert days == {"2027-01-30": 0, "2027-01-31": 0.1, "2027-02-01": 0.1}


def test_a_paid_call_adds_one_commit_and_a_free_one_none(crew, model):
    def commits(*options):
        seen = []

        def listen(connection, cursor, statement, *_):
            if threading.current_thread() is threading.main_thread():
                seen.append(statement)

        event.listen(Engine, "before_cursor_execute", listen)
        crew("run", "Go", *options)
        event.remove(Engine, "before_cursor_execute", listen)
        return " ".join(seen).split("COMMIT")

    model.follows(STEP, "Done.")
    crew("run", "Go")
    plain, capped = commits(), commits("--max-cost", 1)
    assert ["INTO events" in commit for commit in plain if "INTO ledger" in commit] == [True, True]
    crew.configure_model(price=0)
    assert len(capped) == len(plain) == len(commits()) + 2


@given(
    st.lists(st.integers(0, 10**5), min_size=4, max_size=4), st.integers(1, 10**5), st.integers(0, 10**10), st.data()
)
def test_no_use_of_a_quote_costs_more_than_its_worst_case(rates, tokens, room, data):
    def price(usage):
        cached = (usage.cache_read_tokens, usage.cache_write_tokens)
        counts = (usage.input_tokens - sum(cached), *cached, usage.output_tokens)
        return sum(count * rate for count, rate in zip(counts, rates, strict=True))

    quote = Quote("work", price, tokens, 4096).within(room)
    read = data.draw(st.integers(0, tokens))
    assert price(Usage(tokens, quote.output_tokens, read, data.draw(st.integers(0, tokens - read)))) <= quote.worst
    assert quote.worst <= room or quote.output_tokens == meter.SHORTEST_REPLY


def test_two_hundred_racing_runs_in_four_processes_stay_under_a_cap_and_use_most_of_it(crew, model):
    cap = 1.0
    crew("budget", "set", "--daily", cap)
    model.says(lambda asked: Say("Ok", delay=0.05, usage={"completion_tokens": min(output_limit(asked), 700)}))
    racers = [crew.spawn(program=[str(Path(__file__).with_name("racer.py"))]) for _ in range(4)]
    eventually(lambda: len(list(crew.work.glob("ready-*"))) == 4, patience=200)
    (crew.work / "go").touch()
    ended = [run for racer in racers for run in json.loads(racer.communicate(timeout=200)[0])]
    billed = sum(asked.size // 4 * 3 + min(output_limit(asked), 700) * 15 for asked in model.requests) / 10**6
    assert 0.8 * cap <= billed <= cap
    assert spent(crew) == pytest.approx(billed) == sum(cost for *_, cost in ended)
    made = len(model.requests)
    assert Counter(tuple(run[:2]) for run in ended) == {("succeeded", None): made, ("failed", "budget"): 200 - made}


def test_a_cap_that_refuses_before_the_warning_is_told_of_once(crew, model, chats):
    crew.configure_model(**BY_THE_WORD)
    crew.configure(budget={"daily_usd": 0.15}, approvals={"notify": "notify:telegram"})
    model.says(costing(0.06))
    assert crew.json("run", "Go", "--max-cost", 0.01)["reason"] == "budget"
    assert [crew.json("run", "Go")["reason"] for _ in range(3)] == [None, "budget", "budget"]
    [told] = chats.telegram
    assert "refused" in told["text"] and "budget set --daily" in told["text"]


def test_a_large_output_limit_makes_no_call_wait_for_room_that_will_not_be_used(crew):
    crew.configure(budget={"daily_usd": 5})
    quote = Quote("work", lambda usage: usage.input_tokens * 3000 + usage.output_tokens * 15000, 5000, 128_000, True)

    async def limits():
        calls = asyncio.gather(*(meter.reserve(crew.home, Payer("default"), quote) for _ in range(64)))
        return [ticket.output_limit for ticket in await asyncio.wait_for(calls, 30)]

    granted = asyncio.run(limits())
    assert (max(granted), min(granted)) == (meter.USUAL_REPLY, meter.SMALLEST_SHARE)


def test_a_reply_that_outgrows_its_share_gets_all_the_room(crew, model):
    crew.configure_model(max_output_tokens=64_000)
    model.says(lambda asked: Say("Done.") if asked.output_limit > 20_000 else Say(thought="Hm", finish="length"))
    assert crew.json("run", "Go", "--max-cost", 5)["status"] == "succeeded"
    assert model.requests[0]["messages"] == model.last["messages"]
