"""What Docker, Apptainer and bubblewrap share: a first process with a time limit, and folders of this machine."""

from pathlib import Path

from nightcrew.backends.far import Far
from nightcrew.backends.local import LocalBackend
from nightcrew.home import Home
from nightcrew.runs.spec import RunSpec

# Process 1: it collects orphans, and ends the container after $1 seconds. USR1 starts that time afresh.
KEEP = 'trap exit TERM; trap : USR1; until sleep "$1" & wait $!; do [ $? -gt 128 ] || exit; kill $!; done'
_SYSTEM = ("bin", "boot", "dev", "etc", "lib", "proc", "run", "sbin", "sys", "tmp", "usr", "usr/bin", "usr/lib", "var")


class Container(Far):
    @classmethod
    def admit(cls, home: Home, spec: RunSpec) -> RunSpec:
        return LocalBackend.admit(home, spec)

    @classmethod
    def local_workdir(cls, home: Home, spec: RunSpec) -> Path | None:
        """The workdir, unless mounting it would hand over the user's home, nightcrew's state or the system."""
        workdir, state = spec.local_path(spec.workdir).resolve(), home.path.resolve()
        private = any(folder.is_relative_to(workdir) for folder in (Path.home().resolve(), state))
        system = workdir in (Path("/", name).resolve() for name in _SYSTEM)
        return None if private or system or workdir.is_relative_to(state) else workdir

    def mount(self, mounts: list[str], key: str, spare: str) -> Path | None:
        """Set where commands start, given the config's `HOST:CONTAINER` mounts. Returns the workdir, to mount it."""
        workdir = self.spec.local_path(self.spec.workdir).resolve()
        safe = self.local_workdir(self.home, self.spec)
        for source, target, *_ in ([*mount.split(":"), mount] for mount in mounts):
            if source.startswith("/") and workdir.is_relative_to(shared := Path(source).resolve()):
                inside = Path(target, workdir.relative_to(shared))
                if not safe or workdir in (shared, inside):
                    self.directory = str(inside)
                    return None
        self.directory = str(safe or spare)
        if not safe and not self.tenant.has_used(self.kind):
            self.tenant.tell(
                f"{workdir} is not mounted, because it holds private or system files. Commands start in {spare}, "
                f"which ends with the run. To change that, give --workdir, or list the folder in {key}."
            )
        return safe

    def host_paths(self, mounts: list[str]) -> list[str]:
        """`HOST[:REST]` with ~ and ./ expanded. A bare name is a Docker volume."""
        parts = (mount.partition(":") for mount in mounts)
        return [
            f"{self.spec.local_path(host) if host[:1] in '~.' else host}{colon}{rest}" for host, colon, rest in parts
        ]

    async def renew(self) -> None:
        await self.script("kill -USR1 1")


def csv_mount(source: Path, target: Path | str, *options: str) -> str:
    """For `--mount`, which takes any folder name."""
    fields = ("type=bind", f"source={source}", f"destination={target}", *options)
    return ",".join('"' + field.replace('"', '""') + '"' for field in fields)
