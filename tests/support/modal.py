"""Modal's gRPC services, as far as sandboxes need them. GPU sandboxes come by other calls than the rest."""

import base64
import json
import os
import time

from grpclib import GRPCError, Status
from grpclib.const import Handler
from grpclib.server import Server
from modal_proto import api_grpc, task_command_router_grpc
from modal_proto import api_pb2 as api
from modal_proto import task_command_router_pb2 as router

from tests.support.cloud import StandIn

TOKEN = {"token_id": "ak-test-0123456789", "token_secret": "as-test-0123456789"}
GPUS = ("T4", "L4", "A10G", "A100", "H100")
SUCCESS = api.GenericResult(status=api.GenericResult.GENERIC_STATUS_SUCCESS)
ARGV_LIMIT = 65_536


class Modal(StandIn):
    def __init__(self):
        super().__init__()
        self.images = []

    async def serve(self, listener):
        server = Server([self])
        await server.start(sock=listener)

        async def stop():
            server.close()

        return stop

    def __mapping__(self):
        mapping = {}
        for base in (api_grpc.ModalClientBase, task_command_router_grpc.TaskCommandRouterBase):
            service = type("Service", (base,), dict.fromkeys(base.__abstractmethods__))()
            for path, handler in service.__mapping__().items():
                mapping[path] = Handler(self._handler(path), *handler[1:])
        return mapping

    def _handler(self, path):
        name = path.rpartition("/")[2]

        async def handle(stream):
            if "ModalClient" in path and stream.metadata.get("x-modal-token-secret") != TOKEN["token_secret"]:
                raise GRPCError(Status.UNAUTHENTICATED, "Token ID or secret is invalid")
            if not hasattr(self, name):
                raise GRPCError(Status.UNIMPLEMENTED, name)
            reply = getattr(self, name)(await stream.recv_message())
            if hasattr(reply, "__aiter__"):
                async for message in reply:
                    await stream.send_message(message)
            else:
                await stream.send_message(await reply)

        return handle

    async def ClientHello(self, _):
        return api.ClientHelloResponse()

    async def AuthTokenGet(self, _):
        return api.AuthTokenGetResponse(token=_jwt())

    async def EnvironmentGetOrCreate(self, _):
        metadata = {"name": "main", "settings": {"image_builder_version": "2025.06"}}
        return api.EnvironmentGetOrCreateResponse(environment_id="en-1", metadata=metadata)

    async def AppGetOrCreate(self, _):
        return api.AppGetOrCreateResponse(app_id="ap-1")

    async def ImageGetOrCreate(self, request):
        self.images.append("\n".join(request.image.dockerfile_commands))
        return api.ImageGetOrCreateResponse(image_id=f"im-{len(self.images)}", result=SUCCESS)

    def _create(self, id, request):
        definition = request.definition
        if not 10 <= definition.timeout_secs <= 86_400:
            raise GRPCError(Status.INVALID_ARGUMENT, "Timeout must be between 10s and 86400s")
        if any(machine.name == definition.name for machine in self.live):
            raise GRPCError(Status.ALREADY_EXISTS, "A sandbox with that name is running")
        return self.add(id, definition.name, request).id

    async def SandboxCreate(self, request):
        if (gpu := request.definition.resources.gpu_config.gpu_type) not in ("", *GPUS):
            raise GRPCError(Status.INVALID_ARGUMENT, f"{gpu} is not a valid GPU type")
        return api.SandboxCreateResponse(sandbox_id=self._create(f"sb-{os.urandom(11).hex()}", request))

    async def SandboxCreateV2(self, request):
        id = self._create(f"sb-{os.urandom(13).hex().upper()}", request)
        return api.SandboxCreateV2Response(sandbox_id=id, task_id=id)

    def _named(self, name):
        for machine in self.live:
            if machine.name == name:
                return machine.id
        raise GRPCError(Status.NOT_FOUND, f"No running sandbox is named {name}")

    async def SandboxGetByName(self, request):
        return api.SandboxGetByNameResponse(sandbox={"sandbox": {"id": self._named(request.name)}})

    async def SandboxGetFromName(self, request):
        return api.SandboxGetFromNameResponse(sandbox_id=self._named(request.sandbox_name))

    async def SandboxGetTaskId(self, request):
        return api.SandboxGetTaskIdResponse(task_id=request.sandbox_id)

    async def SandboxTerminate(self, request):
        self.machines[request.sandbox_id].delete()
        return api.SandboxTerminateResponse()

    SandboxGetTaskIdV2, SandboxTerminateV2 = SandboxGetTaskId, SandboxTerminate

    async def SandboxGetCommandRouterAccess(self, _):
        return api.SandboxGetCommandRouterAccessResponse(url=self.url, jwt=_jwt())

    async def TaskGetCommandRouterAccess(self, _):
        return api.TaskGetCommandRouterAccessResponse(url=self.url, jwt=_jwt())

    def _running(self, task_id):
        if self.machines[task_id].state != "running":
            raise GRPCError(Status.NOT_FOUND, "The sandbox has shut down")
        return self.machines[task_id]

    async def TaskExecStart(self, request):
        if sum(map(len, request.command_args)) > ARGV_LIMIT:
            raise GRPCError(Status.INVALID_ARGUMENT, "The command is too long")
        self.executions[request.exec_id] = await self._running(request.task_id).execute(request.command_args)
        return router.TaskExecStartResponse()

    async def TaskExecStdinWrite(self, request):
        await self.executions[request.exec_id].write(request.data, request.eof)
        return router.TaskExecStdinWriteResponse()

    async def TaskExecStdioRead(self, request):
        fd = 1 if request.file_descriptor == router.TASK_EXEC_STDIO_FILE_DESCRIPTOR_STDOUT else 2
        async for _, data in self.executions[request.exec_id].follow(fd):
            yield router.TaskExecStdioReadResponse(data=data)
        self._running(request.task_id)

    async def TaskExecWait(self, request):
        return router.TaskExecWaitResponse(code=await self.executions[request.exec_id].process.wait())


def _jwt():
    claims = base64.urlsafe_b64encode(json.dumps({"exp": int(time.time()) + 3600}).encode()).decode().rstrip("=")
    return f"e30.{claims}.signature"
