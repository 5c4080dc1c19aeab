"""The scripted model behind each provider's own API, with the refusals that are that provider's alone.

Each reads a request into the chat-completions shape, so one script, and one set of assertions, fits them all.
"""

import json
import re
from base64 import b64encode
from hashlib import sha256

from tests.support.http import Response
from tests.support.model import KEY, ScriptedModel, error, streamed


def named_events(events):
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Response(body=body, headers={"Content-Type": "text/event-stream"})


def halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def as_chat(model, system, messages, tools, limit):
    tools = [{"function": {"name": name, "parameters": schema}} for name, schema in tools]
    messages = [{"role": "system", "content": system}, *messages]
    return {"model": model, "messages": messages, "tools": tools, "max_tokens": limit}


class DeepSeek(ScriptedModel):
    def _refusal(self, asked):
        if any(each.get("tool_calls") and not each.get("reasoning_content") for each in asked["messages"]):
            return error(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
        return super()._refusal(asked)


class Mistral(ScriptedModel):
    def _refusal(self, asked):
        messages = asked["messages"]
        if not all(re.fullmatch(r"[a-zA-Z0-9]{9}", each.get("tool_call_id", "a" * 9)) for each in messages):
            return error(400, "Tool call id must be a-z, A-Z, 0-9, with a length of 9.")
        if any("reasoning_content" in each for each in messages):
            return error(422, "Extra inputs are not permitted.")
        return super()._refusal(asked)


class Anthropic(ScriptedModel):
    """It binds thinking to the system prompt and the messages before it."""

    path = "/v1/messages"

    def _as_chat(self, body):
        messages = []
        for message in body["messages"]:
            blocks = message["content"]
            results = [each for each in blocks if each["type"] == "tool_result"]
            messages += [{"role": "tool", "tool_call_id": r["tool_use_id"], "content": r["content"]} for r in results]
            if len(results) < len(blocks):
                messages.append(message | {"tool_calls": [each for each in blocks if each["type"] == "tool_use"]})
        tools = [(tool["name"], tool["input_schema"]) for tool in body.get("tools", [])]
        return as_chat(body["model"], body.get("system"), messages, tools, body["max_tokens"])

    def _signature(self, asked, turns):
        return sha256(f"{asked.system} {turns}".encode()).hexdigest()

    def _refusal(self, asked):
        body = asked.request.json
        drops = body.get("thinking", {}).get("block_binding") == {"prefix_mismatch_behavior": "drop_block"}
        if drops and "thinking-binding-controls" not in asked.request.headers.get("anthropic-beta", ""):
            return error(400, "thinking.block_binding: Extra inputs are not permitted")
        for turns, message in enumerate(body["messages"]):
            for block in message["content"]:
                if block["type"] == "thinking" and block["signature"] != self._signature(asked, turns) and not drops:
                    return error(400, "Invalid `signature`. The block is bound to a different conversation.")
                if block["type"] == "tool_use" and not re.fullmatch(r"[\w-]+", block["id"]):
                    return error(400, "tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'")
                if block["type"] == "text" and not block["text"].strip():
                    return error(400, "messages: text content blocks must contain non-whitespace text")
        return super()._refusal(asked)

    def _reply(self, asked, step):
        signature = self._signature(asked, len(asked.request.json["messages"]))
        refused = step.finish == "content_filter"
        content = [{"type": "thinking", "thinking": step.thought, "signature": signature}] if step.thought else []
        content += [{"type": "text", "text": step.text}] if step.text and not refused else []
        for name, args in step.calls:
            content.append(
                {"type": "tool_use", "id": f"toolu_{next(self._ids)}", "name": name, "input": json.loads(args)}
            )
        stops = {"length": "max_tokens", "content_filter": "refusal", None: "tool_use" if step.calls else "end_turn"}
        message = {"id": "m", "type": "message", "role": "assistant", "model": asked["model"], "content": content}
        message |= {"stop_reason": stops[step.finish], "usage": {"input_tokens": asked.size // 4, "output_tokens": 20}}
        message |= {"stop_details": {"type": "refusal", "explanation": step.text}} if refused else {}
        return named_events(self.events(message)) if self.streams else Response(body=message)

    @staticmethod
    def events(message):
        begun = {"id": "m", "type": "message", "role": "assistant", "model": message["model"], "content": []}
        events = [{"type": "message_start", "message": begun | {"usage": message["usage"]}}]
        for index, block in enumerate(message["content"]):
            if block["type"] == "tool_use":
                empty = {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": h} for h in halves(json.dumps(block["input"]))]
            else:
                empty = {key: "" for key in ("text", "thinking", "signature") if key in block}
                pieces = {key: [block[key]] if key == "signature" else halves(block[key]) for key in empty}
                deltas = [{"type": f"{key}_delta", key: piece} for key in empty for piece in pieces[key]]
            events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events += [{"type": "content_block_stop", "index": index}, {"type": "ping"}]
        stop = {key: message.get(key) for key in ("stop_reason", "stop_details")}
        used = {"output_tokens": message["usage"]["output_tokens"]}
        return [*events, {"type": "message_delta", "delta": stop, "usage": used}, {"type": "message_stop"}]


class OpenAIResponses(ScriptedModel):
    """Text before a `|` is commentary."""

    path = "/responses"

    def _as_chat(self, body):
        messages = []
        for item in body["input"]:
            if item.get("type") == "function_call_output":
                messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]})
            elif item.get("type") == "function_call":
                if messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant"})
                messages[-1].setdefault("tool_calls", []).append({"id": item["call_id"]})
            elif "role" in item:
                messages.append(dict(item))
        tools = [(tool["name"], tool["parameters"]) for tool in body.get("tools", [])]
        return as_chat(body["model"], body.get("instructions"), messages, tools, body["max_output_tokens"])

    def _refusal(self, asked):
        items = asked.request.json["input"]
        thought = [item["id"] for item in items if item.get("encrypted_content") == "sealed"]
        if not thought and any(item.get("id", "").startswith("fc_thought") for item in items):
            return error(400, "An item of type 'function_call' was provided without its required 'reasoning' item.")
        return super()._refusal(asked)

    def _reply(self, asked, step):
        n = len(self.requests)
        reasoning = {"type": "reasoning", "id": f"rs_{n}", "summary": [], "encrypted_content": "sealed"}
        output = [reasoning] if step.thought else []
        for phase, text in zip(("commentary", "final_answer"), step.text.rpartition("|")[::2], strict=True):
            said = {"type": "output_text", "text": text, "annotations": []}
            part = {"type": "refusal", "refusal": text} if step.finish == "content_filter" else said
            message = {"type": "message", "id": f"msg_{n}{phase}", "role": "assistant", "status": "completed"}
            output += [message | {"phase": phase, "content": [part]}] if text else []
        for index, (name, args) in enumerate(step.calls):
            ids = {"id": f"fc_{'thought' * bool(step.thought)}{n}{index}", "call_id": f"call_{next(self._ids)}"}
            output.append({"type": "function_call", **ids, "name": name, "arguments": args})
        whole = {"id": f"r{n}", "object": "response", "created_at": 1, "model": asked["model"], "output": output}
        whole |= {"status": "completed", "usage": {"input_tokens": asked.size // 4, "output_tokens": 20}}
        if step.finish == "length":
            whole |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        events = [{"type": "response.created", "response": whole | {"status": "in_progress", "output": []}}]
        for index, item in enumerate(output):
            at = {"output_index": index, "item_id": item["id"], "content_index": 0}
            events.append({"type": "response.output_item.added", "output_index": index, "item": item})
            for part in item.get("content", ()):
                kind, key = part["type"], "text" if "text" in part else "refusal"
                events += [{"type": f"response.{kind}.delta", "delta": half, **at} for half in halves(part[key])]
                events.append({"type": f"response.{kind}.done", key: part[key], **at})
            events.append({"type": "response.output_item.done", "output_index": index, "item": item})
        events.append({"type": f"response.{whole['status']}", "response": whole})
        return named_events(events) if self.streams else Response(body=whole)


class Google(ScriptedModel):
    path, key = ":streamGenerateContent", ("x-goog-api-key", KEY)
    SIGNATURE = b64encode(b"signed").decode()

    def _as_chat(self, body):
        messages = []
        for content in body["contents"]:
            parts = content["parts"]
            results = [part["functionResponse"] for part in parts if "functionResponse" in part]
            for each in results:
                messages.append(
                    {"role": "tool", "tool_call_id": each["id"], "content": next(iter(each["response"].values()))}
                )
            if len(results) < len(parts):
                calls = [part["functionCall"] for part in parts if "functionCall" in part]
                role = "assistant" if content["role"] == "model" else "user"
                messages.append({"role": role, "content": parts, "tool_calls": calls})
        declared = [each for tool in body.get("tools", []) for each in tool["functionDeclarations"]]
        tools = [
            (each["name"], each.get("parameters_json_schema") or each["parametersJsonSchema"]) for each in declared
        ]
        system = body.get("systemInstruction", {}).get("parts")
        return as_chat("gemini-3.8-flash", system, messages, tools, body["generationConfig"]["maxOutputTokens"])

    def _refusal(self, asked):
        for content in asked.request.json["contents"]:
            calls = [part for part in content["parts"] if "functionCall" in part]
            if calls and "thoughtSignature" not in calls[0]:
                return error(400, "Function call is missing a thought_signature in functionCall parts.", 400)
        return super()._refusal(asked)

    def _reply(self, asked, step):
        parts = [{"text": step.thought, "thought": True}] if step.thought else []
        parts += [{"text": half} for half in halves(step.text)]
        for index, (name, args) in enumerate(step.calls):
            made = {"functionCall": {"id": f"g{next(self._ids)}", "name": name, "args": json.loads(args)}}
            parts.append(made | ({} if index else {"thoughtSignature": self.SIGNATURE}))
        usage = {"promptTokenCount": asked.size // 4, "candidatesTokenCount": 20}
        head = {"usageMetadata": usage, "modelVersion": asked["model"]}
        if step.finish == "content_filter":
            return streamed(head | {"promptFeedback": {"blockReason": "SAFETY", "blockReasonMessage": step.text}})
        groups = [[part] for part in parts] if self.streams and parts else [parts]
        chunks = [head | {"candidates": [{"content": {"role": "model", "parts": group}}]} for group in groups]
        chunks[-1]["candidates"][0]["finishReason"] = "MAX_TOKENS" if step.finish else "STOP"
        return streamed(*chunks) if self.streams else Response(body=chunks[0])


class OllamaApi(ScriptedModel):
    """For what the real one's tiny model cannot say."""

    path = "/api/chat"

    def handle(self, request):
        return Response(body={"parameters": "num_ctx 131072"}) if "show" in request.path else super().handle(request)

    def _as_chat(self, body):
        messages, waiting = [], []
        for index, message in enumerate(body["messages"]):
            calls = [{"id": f"{index}.{n}"} for n in range(len(message.get("tool_calls", ())))]
            waiting += calls
            answers = {"tool_call_id": waiting.pop(0)["id"]} if message["role"] == "tool" else {}
            messages.append(message | {"tool_calls": calls} | answers)
        return body | {"messages": messages, "max_tokens": body["options"]["num_predict"]}

    def _reply(self, asked, step):
        calls = [{"function": {"name": name, "arguments": json.loads(args)}} for name, args in step.calls]
        said = [{"thinking": step.thought}, *({"content": half} for half in halves(step.text)), {"tool_calls": calls}]
        lines = [{"message": {"role": "assistant", "content": ""} | each, "done": False} for each in said]
        lines[-1] |= {"done": True, "done_reason": step.finish or "stop"}
        lines[-1] |= {"prompt_eval_count": asked.size // 4, "eval_count": 20}
        body = "".join(f"{json.dumps(line)}\n" for line in lines)
        return Response(body=body, headers={"Content-Type": "application/x-ndjson"})


# The stand-in, the provider, the model's name, and what follows the address.
PROVIDERS = {
    "anthropic": (Anthropic, "anthropic", "claude-sonnet-5-5", ""),
    "openai": (OpenAIResponses, "openai", "gpt-6.1-terra", "/v1"),
    "google": (Google, "google", "gemini-3.8-flash", ""),
    "openrouter": (ScriptedModel, "openrouter", "z-ai/glm-5", "/v1"),
    "ollama": (OllamaApi, "ollama", "qwen3", "/v1"),
    "deepseek": (DeepSeek, "openai-compatible", "deepseek-v4-pro", "/v1"),
    "mistral": (Mistral, "openai-compatible", "work", "/v1"),
}


def settings_of(kind, server):
    _, provider, name, path = PROVIDERS[kind]
    return {"provider": provider, "name": name, "base_url": f"{server.url}{path}"}
