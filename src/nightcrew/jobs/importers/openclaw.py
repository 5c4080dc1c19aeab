"""What `openclaw cron list --all --json` prints."""

import re
import shlex
from datetime import UTC
from typing import Any

from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.jobs.importers.imported_job import ImportedJob, switch
from nightcrew.units import format_duration, iso, machine_zone, parse_time


def read(home: Home, entry: dict[str, Any], job: ImportedJob) -> None:
    if entry.get("declarationKey"):
        raise UsageError("It is one of OpenClaw's own jobs.")
    job.paused = not switch(entry, "enabled", True)
    _schedule(entry["schedule"], job)
    _payload(home, entry, job)
    if entry.get("trigger"):
        job.hold("Without its JavaScript trigger it would fire at every tick. Write the gate as a --when command.")
    if entry.get("pacing"):
        job.hold("Its agent picked its own cadence (pacing). Here it keeps to its schedule.")
    delivery, alert = _delivery(entry), entry.get("failureAlert")
    job.options["output"] = _route(delivery, job)
    if alert is False:
        job.options["on_failure"] = "log"
    elif destination := delivery.get("failureDestination") or (alert and alert.keys() & {"channel", "to"} and alert):
        job.options["on_failure"] = _route(destination, job)
    job.mention(alert or {}, ("after", "cooldownMs", "includeSkipped"))
    job.mention(entry | entry["payload"] | delivery, ("description", "fallbacks", "thinking", "accountId"))


def _schedule(schedule: dict[str, Any], job: ImportedJob) -> None:
    match schedule:
        case {"kind": "cron", "expr": str(text)}:
            if "+" in text:
                job.hold("It fired when both the day of the month and the weekday matched (+). Here either is enough.")
            job.take_cron(text.replace("+", "").split())
            job.options["timezone"] = schedule.get("tz") or machine_zone()
            job.options["jitter"] = (schedule.get("staggerMs") or 0) / 1000
        case {"kind": "every", "everyMs": step}:
            job.options["schedule"] = f"every {format_duration(step / 1000)}"
            job.anchor = schedule["anchorMs"] / 1000 if "anchorMs" in schedule else None
        case {"kind": "at", "atMs": int(moment)}:
            job.options["schedule"] = f"at {iso(moment / 1000)}"
        case {"kind": "at", "at": str(moment)}:
            job.options["schedule"] = f"at {iso(parse_time(moment, UTC))}"
        case _:
            raise UsageError(f"A schedule of the kind '{schedule['kind']}' has no counterpart.")


def _payload(home: Home, entry: dict[str, Any], job: ImportedJob) -> None:
    match payload := entry["payload"]:
        case {"kind": "agentTurn", "message": str(prompt)} | {"kind": "systemEvent", "text": str(prompt)}:
            job.take_prompt(prompt)
            if payload["kind"] == "systemEvent" or entry.get("sessionTarget", "isolated") != "isolated":
                job.hold("It ran inside a conversation. Here it starts afresh each time: see that its prompt suffices.")
            if entry.get("agentId") not in (None, "main"):
                job.hold(f"It ran as the agent '{entry['agentId']}'. Give it a --persona.")
            if payload.get("model"):
                provider, _, name = payload["model"].partition("/")
                job.take_model(home, provider if name else None, name or provider)
            if payload.get("toolsAllow") is not None:
                job.take_tools(payload["toolsAllow"])
        case {"kind": "command", "argv": [*words]}:
            variables = [f"{name}={value}" for name, value in (payload.get("env") or {}).items()]
            command = shlex.join([*(["env", *variables] if variables else []), *words])
            fed = f"printf %s {shlex.quote(payload['input'])} | " if payload.get("input") else ""
            job.options |= {"script": fed + command, "workdir": payload.get("cwd"), "quiet": True}
        case _:
            raise UsageError(f"A payload of the kind '{payload['kind']}' has no counterpart.")
    job.options["timeout"] = payload.get("timeoutSeconds") or None


def _delivery(entry: dict[str, Any]) -> dict[str, Any]:
    """Older versions kept the route in the payload, and at first called the channel `provider`."""
    payload = entry["payload"]
    older = {key: payload.get(key) for key in ("to", "threadId")}
    older["channel"] = str(payload.get("channel") or payload.get("provider") or "").strip().lower()
    if payload.get("deliver") is not None:
        older["mode"] = "announce" if switch(payload, "deliver", True) else "none"
    return {key: value for key, value in older.items() if value} | dict(entry.get("delivery") or {})


def _route(delivery: dict[str, Any], job: ImportedJob) -> str:
    mode, channel = delivery.get("mode", "announce" if delivery else "none"), delivery.get("channel")
    if mode == "none":
        return "log"
    if mode == "webhook":
        return f"webhook:{delivery['to'].replace(',', '%2C')}"
    if channel in (None, "last"):
        job.hold("It was delivered to the chat that was last used. Give it --output.")
        return "log"
    address = re.sub(rf"^({re.escape(channel)}:)?((channel|user|group):)?", "", str(delivery.get("to") or ""))
    target, _, topic = address.replace(":topic:", ":").partition(":")
    return job.notify(channel, target, delivery.get("threadId") or topic)
