from typing import Annotated

from nightcrew.errors import ConflictError
from nightcrew.home import Home
from nightcrew.jobs import by_hand, items, jobs, state, webhooks
from nightcrew.jobs.jobs import Job
from nightcrew.jobs.spec import JobSpec
from nightcrew.jobs.tables import items as source_items
from nightcrew.runs.spec import RunSpec
from nightcrew.server.api import runs
from nightcrew.server.api.common import RUN_FIELDS, Here, Json, Limit, Options, fields_of, filled, routes, workspace
from nightcrew.server.errors import named_in_body

router = routes("jobs", "/api/jobs")
_FIELDS = (
    fields_of(JobSpec, (name for name in JobSpec.model_fields if name != "run"))
    | fields_of(RunSpec, ("prompt", "script", "quiet"))
    | RUN_FIELDS
    | {"paused": bool}
)
NewJob = Annotated[Json, Options("NewJob", _FIELDS, ["name"])]
State = Annotated[Json, Options("JobState", {"state": str}, ["state"])]
JobChanges = Annotated[Json, Options("JobChanges", _FIELDS)]


def described(home: Home, job: Job, *, secret: bool = False) -> Json:
    return jobs.describe(home, [job])[0] | webhooks.describe(home, job, secret=secret)


@router.get("")
def list_jobs(home: Here) -> list[Json]:
    return jobs.describe(home, jobs.everything(home))


@router.post("", status_code=201)
def add_job(home: Here, options: NewJob) -> Json:
    with named_in_body():
        return described(home, jobs.add(home, cwd=workspace(home), **filled(options)), secret=True)


@router.get("/{name}")
def show_job(home: Here, name: str) -> Json:
    return described(home, jobs.find(home, name))


@router.patch("/{name}")
def edit_job(home: Here, name: str, options: JobChanges) -> Json:
    """Change the options that are given. A null puts one back to its default."""
    if "context" in options:
        options["context"] = options["context"] or []
    jobs.find(home, name)
    with named_in_body():
        return described(home, jobs.edit(home, name, cwd=workspace(home), **options), secret="webhook" in options)


@router.delete("/{name}")
def remove_job(home: Here, name: str) -> Json:
    """Its past runs stay, and its open ones are cancelled."""
    return described(home, jobs.remove(home, name))


@router.post("/{name}/run", status_code=201)
def run_job(home: Here, name: str, rehearse: bool = False) -> Json:
    """Start a run now, outside the schedule."""
    return runs.described(home, jobs.start(home, name, background=True, rehearse=rehearse))


@router.post("/{name}/pause")
def pause_job(home: Here, name: str) -> Json:
    return described(home, jobs.pause(home, name))


@router.post("/{name}/resume")
def resume_job(home: Here, name: str) -> Json:
    return described(home, jobs.resume(home, name))


@router.get("/{name}/state")
def show_state(home: Here, name: str) -> Json:
    return state.describe(home, jobs.find(home, name))


@router.put("/{name}/state")
def replace_state(home: Here, name: str, body: State) -> Json:
    """An empty text clears it."""
    state.write(home, job := jobs.find(home, name), body["state"])
    return state.describe(home, job)


@router.get("/{name}/items")
def list_items(home: Here, name: str, limit: Limit = 100) -> list[Json]:
    """The items of its source that are set aside, or wait."""
    return items.describe(home, source_items.c.job_id == jobs.find(home, name).id, limit=limit)


@router.post("/{name}/items/retry")
def retry_items(home: Here, name: str) -> Json:
    """Try the items that were set aside again."""
    return {"retried": items.retry(home, jobs.find(home, name))}


@router.post("/{name}/items/dismiss")
def dismiss_items(home: Here, name: str) -> Json:
    """Count the items that were set aside as seen."""
    return {"dismissed": items.dismiss(home, jobs.find(home, name))}


@router.post("/{name}/accept/{id}")
def accept_options(home: Here, name: str, rehearsal: runs.Found) -> Json:
    """Add the options that this rehearsal suggests to the job."""
    if not (findings := runs.described(home, rehearsal).get("rehearsal")):
        raise ConflictError(f"Run {rehearsal.id} was no rehearsal, so it suggests nothing.")
    return described(home, by_hand.accept(home, jobs.find(home, name), findings["suggested_options"]))
