"""An Apptainer or Singularity image, without root."""

import os
import shutil

from nightcrew.backends.base import BackendError
from nightcrew.backends.container import csv_mount
from nightcrew.backends.far import check_names, installed
from nightcrew.backends.resident import PIPES, SPARE, Resident
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.runs.spec import RunSpec


class SingularityBackend(Resident):
    kind = "singularity"

    @classmethod
    def admit(cls, home: Home, spec: RunSpec) -> RunSpec:
        settings = home.config.execution.singularity
        if not settings.image:
            raise UsageError("singularity has no image. Set execution.singularity.image in config.yaml to a .sif file.")
        check_names(settings.environment, "execution.singularity.environment")
        return super().admit(home, spec)

    async def check(self) -> str:
        return f"{_engine()}, with {self._image()}."

    def launcher(self) -> tuple[list[str], dict[str, str]]:
        settings, engine, image = self.home.config.execution.singularity, _engine(), self._image()
        binds = self.host_paths(settings.binds)
        workdir = self.mount(binds, "execution.singularity.binds", SPARE)
        self.variables = {"HOME": "/tmp"} | self.variables | settings.environment

        argv = [engine, "--quiet", "exec", "--containall", "--no-home", "--no-init", "--pwd=/"]
        argv += [f"--workdir={self.folder}", f"--mount={csv_mount(self.pipes, PIPES, 'ro')}"]  # /tmp is workdir/tmp
        argv += [f"--bind={bind}" for bind in binds] + [f"--env={name}={value}" for name, value in self.mark.items()]
        wanted = {
            f"--mount={workdir and csv_mount(workdir, workdir)}": workdir,
            "--nv": settings.gpu,
            "--userns": os.getuid() == 0,
            "--no-privs": os.getuid() == 0,
            "--unsquash": image.endswith(".sif") and not os.access("/dev/fuse", os.R_OK | os.W_OK),
        }
        argv += [option for option, applies in wanted.items() if applies]
        # An image that has to be unpacked is then removed with the run, however the engine ends.
        unpacked = dict.fromkeys(("APPTAINER_TMPDIR", "SINGULARITY_TMPDIR"), str(self.folder))
        return [*argv, *settings.extra_args, image], unpacked | self.client_env

    def _image(self) -> str:
        image = str(self.home.config.execution.singularity.image)
        if "://" in image:
            return image
        if not (path := self.spec.local_path(image)).exists():
            raise BackendError(f"The image {path} does not exist. Build it, or mend execution.singularity.image.")
        return str(path)


def _engine() -> str:
    return shutil.which("apptainer") or shutil.which("singularity") or installed("apptainer", "Install Apptainer.")
