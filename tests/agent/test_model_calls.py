import time

import pytest

from nightcrew.runs import lifecycle
from nightcrew.runs.spec import RunSpec
from tests.support.crew import eventually
from tests.support.http import Response
from tests.support.model import Say, ScriptedModel, call, error, streamed
from tests.support.running import drive


@pytest.fixture
def spare(crew):
    with ScriptedModel() as server:
        server.says("From the spare.")
        models = crew.config["models"] | {"spare": crew.model | {"base_url": f"{server.url}/v1"}}
        crew.configure(models=models, fallback_models=["spare"])
        yield server


@pytest.mark.parametrize(
    ("step", "cause", "requests"),
    [
        (error(404, "The model does not exist."), "404", 1),
        (error(401, "Incorrect API key."), "401", 1),
        (error(408, "The request timed out."), "408", 3),
        (error(500), "500", 3),
        (Response(body="<html>A proxy's page</html>"), "work", 3),
        (streamed({"error": {"message": "No worker is free."}}), "No worker is free.", 3),
        (Say("Half of an ans", finish="abort"), "stopped the reply", 3),
        (Say(""), "empty", 3),
        (Say("Half of an ans", finish="length"), "cut off", 3),
        (Say(calls=call("shell_exec", command="touch made").calls, finish="length"), "cut off", 3),
    ],
)
def test_a_bad_reply_is_a_model_error_with_its_cause(crew, model, step, cause, requests):
    model.says(step)
    ran = crew("run", "Go", "--json")
    assert (ran.code, ran.json["status"], ran.json["reason"]) == (1, "failed", "model_error")
    assert cause in ran.json["error"]
    assert len(model.requests) == requests
    assert not (crew.work / "made").exists()


def test_a_reply_that_could_not_be_used_is_still_counted(crew, model):
    model.says(Say("Half", finish="content_filter"))
    assert crew.json("run", "Go")["usage"]["output_tokens"] == 20


def test_a_foreground_run_gives_up_on_a_closed_port_and_says_so(crew, model):
    model.stop()
    run = crew.json("run", "Go")
    assert (run["status"], run["reason"]) == ("failed", "model_error")
    assert model.url in run["error"]


def test_a_scheduled_run_parks_while_the_port_is_closed(crew, model):
    model.stop()
    crew.daemon()
    crew("cron", "add", "--name", "wake", "--schedule", "in 1s", "--prompt", "Go")
    assert crew.run_with("waiting")["reason"] == "model_error"
    model.start()
    assert crew.run_with("succeeded")["output"] == "Done."


def test_headers_and_then_nothing_times_out_and_falls_back(crew, model, spare, clock):
    crew.configure_model(request_timeout="1m")
    clock.jump_when(lambda: model.requests, 60)
    model.says(Response(stalls=True))
    assert crew.json("run", "Go")["output"] == "From the spare."
    assert len(model.requests) == 1


def test_a_background_run_outlives_two_time_outs_and_fails_at_the_third(crew, model, clock, spawned):
    model.says(lambda asked: clock.jump(300) or Response(stalls=True))
    run = lifecycle.submit(crew.home, RunSpec(prompt="Go", workdir=str(crew.work)), "key", background=True)
    statuses = [drive(crew.home, run.id).status for _ in range(3)]
    assert statuses == ["waiting", "waiting", "failed"]


def test_a_short_retry_after_is_waited_out(crew, model):
    times = []
    model.says(
        lambda _: times.append(time.time()) or error(429, Retry_After=2), lambda _: times.append(time.time()) or "Ok"
    )
    assert crew.json("run", "Go")["status"] == "succeeded"
    assert times[1] - times[0] >= 2


def test_a_distant_reset_falls_back(crew, model, spare):
    model.says(error(429, Retry_After=8 * 3600))
    assert crew.json("run", "Go")["output"] == "From the spare."
    assert len(model.requests) == 1


def test_a_distant_reset_with_no_fallback_parks_until_then(crew, model):
    model.says(error(429, Retry_After=8 * 3600))
    run_id = crew.json("run", "Go", "--detach")["id"]
    crew.run_with("waiting")
    from nightcrew.runs.records import get

    assert get(crew.home, run_id).wake_at == pytest.approx(time.time() + 8 * 3600, abs=120)
    crew("runs", "cancel", run_id)
    eventually(lambda: crew.json("runs", "show", run_id)["status"] == "cancelled")


def test_when_the_provider_says_too_long_the_run_trims_harder(crew, model):
    model.window = 4096
    model.says(*(call("shell_exec", command=f"echo {n}; seq 400") for n in range(12)), "Done.")
    assert crew.json("run", "Go")["status"] == "succeeded"
    assert max(asked.size for asked in model.requests) / 4 > 4096


def test_a_run_that_cannot_fit_the_real_window_names_that_cause(crew, model):
    model.window = 4096
    run = crew.json("run", "word " * 6000)
    assert run["reason"] == "model_error"
    assert "real context window" in run["error"]
    assert "4096" in run["error"]


def test_a_server_that_silently_cuts_the_prompt_is_found_out(crew, model):
    model.says(Say("An answer to half of the question.", usage={"prompt_tokens": 4096}))
    run = crew.json("run", "word " * 12_000)
    assert run["status"] == "failed"
    assert "4,096" in run["error"]


def test_dense_text_that_counts_near_a_usual_window_is_kept(crew, model):
    model.says(Say("Kept.", usage={"prompt_tokens": 4050}))
    assert crew.json("run", "नमस्ते " * 1530)["output"] == "Kept."


def test_a_reply_that_never_ends_is_kept_with_the_failure(crew, model):
    model.says(*(Say(f"{n}, ", finish="length") for n in range(3)))
    run = crew.json("run", "Count")
    assert (run["status"], run["output"].strip()) == ("failed", "0, 1, 2,")


def test_a_call_that_the_server_did_not_read_is_never_the_result(crew, model):
    model.says("<function=shell_exec><parameter=command>ls</parameter></function>")
    run = crew.json("run", "Go")
    assert (run["status"], run["output"]) == ("failed", None)
    assert "real tool call" in model.last.of("user")[-1]


def test_a_server_with_a_lower_output_limit_is_asked_within_it(crew, model):
    model.output_limit = 8192
    assert (crew.json("run", "Go")["output"], model.last.output_limit) == ("Done.", 8192)


@pytest.mark.parametrize(
    "refusal",
    [
        error(413, "Request too large for model on tokens per minute (TPM): Limit 12000, Requested 18000."),
        error(429, "Request too large for gpt on tokens per min (TPM): Limit 12000, Requested 18000.", Retry_After=900),
        error(400, "This model's maximum context length is 12000 tokens. However, you requested 18000 tokens."),
        error(400, "The input and the reply together exceed the context size."),
    ],
)
def test_a_server_that_counts_the_output_limit_as_used_gets_a_smaller_one(crew, model, refusal):
    model.says(lambda asked: refusal if asked.size // 4 + asked.output_limit > 12000 else "Done.")
    assert (crew.json("run", "Go")["output"], len(model.requests)) == ("Done.", 2)


def test_a_call_that_groq_could_not_parse_is_tried_again(crew, model):
    model.says(error(400, "Failed to call a function. Please adjust your prompt.", "tool_use_failed"), "Done.")
    assert crew.json("run", "Go")["output"] == "Done."
