"""Daytona's v2 API and a sandbox's toolbox, as far as workspaces and processes need them."""

import base64
import json
import os

from aiohttp import web

from tests.support.cloud import StandIn

KEY = "dtn_test_0123456789abcdef"
LEADS_FROM = {"start": ("stopped",), "resume": ("paused",), "stop": ("running", "paused")}
REFUSALS = {"UNAUTHORIZED": web.HTTPUnauthorized, "NOT_FOUND": web.HTTPNotFound}


def refusal(code, message):
    body = json.dumps({"code": code, "message": message})
    return REFUSALS.get(code, web.HTTPConflict)(text=body, content_type="application/json")


class Daytona(StandIn):
    def __init__(self):
        super().__init__()
        self._created = {}
        self.breaks_streams = False  # after each frame

    async def serve(self, listener):
        @web.middleware
        async def guard(request, handler):
            if request.path.startswith("/sandboxes") and request.headers.get("Authorization") != f"Bearer {KEY}":
                raise refusal("UNAUTHORIZED", "Invalid API key")
            reply = await handler(request)
            return web.json_response(reply) if isinstance(reply, dict) else reply

        app = web.Application(middlewares=[guard])
        app.add_routes(
            [
                web.post("/sandboxes", self.create),
                web.get("/sandboxes/search", self.search),
                web.get("/sandboxes/batch-wait", self.batch),
                web.get("/sandboxes/{id}", self.get),
                web.delete("/sandboxes/{id}", self.delete),
                web.post("/sandboxes/{id}/{verb:start|resume|stop}", self.change),
                web.patch("/sandboxes/{id}/lifecycle-policy", self.renew),
                web.post("/sandboxes/{id}/access-token", self.token),
                web.post("/toolbox/{id}/processes", self.execute),
                web.post("/toolbox/{id}/processes/{process}/stdin", self.stdin),
                web.get("/toolbox/{id}/processes/{process}/logs", self.logs),
            ]
        )
        runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        return runner.cleanup

    def _machine(self, request, running=False):
        machine = self.machines.get(request.match_info["id"])
        if machine not in self.live:
            raise refusal("NOT_FOUND", "Sandbox not found")
        if running and machine.state != "running":
            raise refusal("SANDBOX_NOT_RUNNING", "The sandbox is not running")
        return machine

    def _described(self, machine):
        sizes = {"cores_max": 1, "cpu": 1, "disk_mib": 1024, "memory_mib": 1024, "port_map": [], "region_id": "eu"}
        named = {"id": machine.id, "name": machine.name, "status": machine.state, "class": "linux", "persistent": True}
        return named | sizes | {"toolbox_proxy_url": f"{self.url}/toolbox", "cursor": machine.id, "wait_cap_seconds": 0}

    async def create(self, request):
        body, key = await request.json(), request.headers["Idempotency-Key"]
        if key not in self._created:
            self._created[key] = self.add(os.urandom(8).hex(), body["name"], body)
        return self._described(self._created[key])

    async def search(self, request):
        names = json.loads(request.query["labels"]).values()
        found = [self._described(machine) for machine in self.live if machine.request and machine.name in names]
        return {"sandboxes": found, "total": len(found), "total_relation": "eq"}

    async def batch(self, request):
        return {"sandboxes": [self._described(m) for m in self.live if m.id in request.query["ids"].split(",")]}

    async def get(self, request):
        return self._described(self._machine(request))

    async def delete(self, request):
        (machine := self._machine(request)).delete()
        return self._described(machine)

    async def change(self, request):
        machine, verb = self._machine(request), request.match_info["verb"]
        if machine.state not in LEADS_FROM[verb]:
            raise refusal("INVALID_STATE", f"Cannot {verb} a sandbox that is {machine.state}")
        if verb == "stop":
            machine.stop()
        else:
            machine.state = "running"
        return self._described(machine)

    async def renew(self, request):
        return {"id": self._machine(request).id, "lifecycle_policy": {"wake_on_request": False} | await request.json()}

    async def token(self, request):
        fixed = {"token_type": "Bearer", "expires_at": "2099-01-01T00:00:00Z", "operations": ["process"], "ports": None}
        return fixed | {"access_token": self._machine(request).id}

    async def execute(self, request):
        body, id = await request.json(), os.urandom(8).hex()
        self.executions[id] = await self._machine(request, running=True).execute(body["argv"])
        if (stdin := body.get("stdin", "closed")) != "open":
            self.executions[id].process.stdin.close()
        fixed = {"createdAt": "2026-01-01T00:00:00Z", "cwd": "/", "keepLogs": "on_exit_ttl", "truncatedHead": False}
        return fixed | {"id": id, "kind": "exec", "state": "running", "stdin": stdin}

    async def stdin(self, request):
        body, execution = await request.json(), self.executions[request.match_info["process"]]
        if execution.process.stdin.is_closing():
            raise refusal("STDIN_CLOSED", "stdin is closed")
        data = base64.b64decode(body["data"]) if body.get("encoding") == "base64" else body["data"].encode()
        await execution.write(data, body["eof"])
        return web.Response(status=204)

    async def logs(self, request):
        self._machine(request, running=True)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        cursor = 0
        async for fd, data in self.executions[request.match_info["process"]].follow(1, 2):
            if (cursor := cursor + 1) <= int(request.query.get("cursor", 0)):
                continue
            text = base64.b64encode(data) if request.query["encoding"] == "base64" else data
            frame = {"channel": ("stdout", "stderr")[fd - 1], "data": text.decode(errors="replace"), "timestamp": 0}
            await response.write(_event("log", frame | {"cursor": str(cursor)}))
            if self.breaks_streams:
                return response
        if self.machines[request.match_info["id"]].state == "running":
            await response.write(_event("eof", {"cursor": str(cursor + 1)}))
        return response


def _event(name, body):
    return f"event: {name}\ndata: {json.dumps(body)}\n\n".encode()
