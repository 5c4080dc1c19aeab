"""One Docker container for a run."""

import os
import re

from nightcrew.backends.base import BackendError, Tenant
from nightcrew.backends.container import KEEP, Container, csv_mount
from nightcrew.backends.exchange import BOOT
from nightcrew.backends.far import START_PATIENCE, Found, check_names, installed, said
from nightcrew.backends.process import Receiver
from nightcrew.home import Home
from nightcrew.runs.spec import RunSpec

_SPARE = "/workspace"


class DockerBackend(Container):
    kind = "docker"

    def __init__(self, tenant: Tenant) -> None:
        super().__init__(tenant)
        self._settings = self.home.config.execution.docker
        self._image = str(self.spec.backend).partition(":")[2] or self._settings.image

    @classmethod
    def admit(cls, home: Home, spec: RunSpec) -> RunSpec:
        check_names(home.config.execution.docker.environment, "execution.docker.environment")
        return super().admit(home, spec)

    async def check(self) -> str:
        await self._is_rootless()
        if (await self.client("docker", "image", "inspect", "--format=1", "--", self._image)).exit_code != 0:
            raise BackendError(
                f"The image {self._image} is not here, and a first run would have to download it. "
                f"Run `docker pull {self._image}`, or set execution.docker.image."
            )
        return f"The image {self._image}."

    async def _open(self) -> Found:
        rootless = await self._is_rootless()
        volumes = self.host_paths(self._settings.volumes)
        workdir = self.mount(volumes, "execution.docker.volumes", _SPARE)
        options = [f"--volume={volume}" for volume in volumes]
        options += [f"--mount={csv_mount(workdir, workdir)}"] if workdir else []
        # So that new files belong to the user. Under a rootless engine, the container's root is the user.
        if workdir or self.directory != _SPARE:
            options.append("--user=0:0" if rootless else f"--user={os.getuid()}:{os.getgid()}")
            options += ["--env=HOME=/tmp"] if os.getuid() and not rootless else []
        else:
            options.append(f"--workdir={_SPARE}")
        self.variables |= self._settings.environment

        state = await self.client("docker", "container", "inspect", "--format={{.State.Running}}", self.name)
        if state.exit_code != 0 and re.search("(?i)no such (container|object)", said(state)):
            await self._create(options)
            return "new"
        if str(state.stdout).strip() == "true":
            try:
                await self.renew()
                return "as it was"
            except BackendError:  # it is stopping, or being removed
                await self.client("docker", "stop", self.name)
        if (await self.client("docker", "start", self.name)).exit_code == 0:
            return "restarted"
        await self.client("docker", "rm", "--force", "--volumes", self.name)
        await self._create(options)
        return "new"

    async def _create(self, options: list[str]) -> None:
        settings = self._settings
        network = {True: None, False: "none"}[settings.network] if type(settings.network) is bool else settings.network
        limits = {"memory": settings.memory_limit, "cpus": settings.cpu_limit, "network": network}
        options += [f"--{name}={value}" for name, value in limits.items() if value]
        options += [f"--name={self.name}", f"--label=nightcrew.run={self.tenant.run_id}"]
        options += ["--security-opt=no-new-privileges", "--no-healthcheck", "--entrypoint=sh"]
        options.append("--stop-signal=TERM")  # an image may name another, which the first process would not hear
        keep = (self._image, "-c", KEEP, "sh", str(self.lifetime))
        done = await self.client("docker", "run", "--detach", *options, "--", *keep, timeout=START_PATIENCE)
        if done.exit_code != 0:
            await self.client("docker", "rm", "--force", "--volumes", self.name)
            why = re.sub(
                r"^.*?docker: (Error response from daemon: )?|\.? (Run|See) 'docker run --help'.*", "", said(done)
            )
            mend = "Check the image's name, that it has `sh`, and execution.docker in config.yaml."
            raise BackendError(f"Docker cannot start the image {self._image}: {why.rstrip('.')}. {mend}")

    async def _carry(self, stdin: bytes, receive: Receiver) -> None:
        await self.carry_by(["docker", "exec", "--interactive", self.name, *BOOT], stdin, receive)

    async def _remove(self) -> None:
        verb = ("rm", "--force", "--volumes") if self._settings.auto_remove else ("stop",)
        done = await self.client("docker", *verb, self.name)
        if done.exit_code != 0 and not re.search("(?i)no such container|already in progress", said(done)):
            raise BackendError(f"The container {self.name} is left: {said(done)}")

    async def _is_rootless(self) -> bool:
        """Raises BackendError if there is no engine to ask."""
        installed("docker", "Install Docker, or use `--backend sandbox`.")
        done = await self.client("docker", "info", "--format={{.ServerVersion}} {{.SecurityOptions}}")
        if done.exit_code != 0 or str(done.stdout).startswith(" "):
            raise BackendError(f"Docker does not answer: {said(done)} Start it, and check that you may use its socket.")
        return "rootless" in str(done.stdout)
