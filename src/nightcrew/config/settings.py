"""Every key of config.yaml."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from nightcrew.config.fields import Cap, Count, Duration, Host, InvalidError, Section, Strict, Url, Usd, Zone, parse

Port = Annotated[int, Field(ge=0, le=65535)]
Provider = Literal["anthropic", "openai", "google", "openrouter", "ollama", "openai-compatible", "local"]
_OF_ONE_PROVIDER = ("anthropic_", "google_", "openai_", "openrouter_")
_SET_ELSEWHERE = {"max_tokens": "max_output_tokens", "timeout": "request_timeout"}


def _as_map(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    if not all("=" in str(entry) for entry in value):
        raise ValueError("Write each entry as NAME=value.")
    return dict(str(entry).split("=", 1) for entry in value)


Variables = Annotated[dict[str, str], BeforeValidator(_as_map)]
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)]
# Names that hold no comma, so that `a, b` can only mean two.
Words = Annotated[Names, AfterValidator(lambda names: [word for n in names for word in n.replace(",", " ").split()])]
Hosts = Annotated[
    list[Host], BeforeValidator(lambda value: value.replace(",", " ").split() if isinstance(value, str) else value)
]


class Price(Section):
    input: Usd = Field(description="USD per million input tokens.")
    output: Usd = Field(description="USD per million output tokens.")
    cache_read: Usd | None = Field(None, description="USD per million tokens read from the cache. Default: `input`.")
    cache_write: Usd | None = Field(None, description="USD per million tokens written to the cache. Default: `input`.")


def _free_if_zero(value: Any) -> Any:
    return {"input": 0, "output": 0} if value == 0 else value


class ModelSettings(Strict):
    """What pydantic-ai takes for any provider, and `reasoning_effort`."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    logit_bias: dict[str, int] | None = None
    stop_sequences: list[str] | None = None
    parallel_tool_calls: bool | None = None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    thinking: Any = None
    thinking_summary: bool | None = None
    citations: bool | None = None
    cache: Any = None
    service_tier: str | None = None
    tool_choice: Any = None
    framing_announcement: Any = None
    first_event_timeout: float | None = None
    extra_headers: dict[str, str] | None = None
    extra_body: Any = None


def _for_the_library(settings: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    """pydantic-ai passes over a key that it does not know, so they are checked here."""
    if key := next(filter(_SET_ELSEWHERE.get, settings), None):
        raise ValueError(f"In place of `{key}`, set `{_SET_ELSEWHERE[key]}` beside `settings`.")
    own = {key: value for key, value in settings.items() if key.startswith(_OF_ONE_PROVIDER)}
    try:
        checked = parse(ModelSettings, {key: value for key, value in settings.items() if key not in own})
    except InvalidError as error:
        is_unknown = error.problem.startswith("Unknown key")
        raise ValueError(f"{error}{' What only your server knows goes under `extra_body`.' * is_unknown}") from None
    common = checked.model_dump(exclude_none=True)
    if effort := common.pop("reasoning_effort", None):
        # `thinking` is dropped for a model that pydantic-ai does not know to think, as most on a user's own server.
        if info.data.get("provider") in ("openai-compatible", "ollama"):
            common["openai_reasoning_effort"] = effort
        else:
            common["thinking"] = effort != "none" and effort
    return common | own


class Model(Section):
    provider: Provider = Field("openai-compatible", description="Whose API the model speaks.")
    name: str = Field(description="The model's name at its provider.")
    base_url: Url | None = Field(None, description="The API's address; `openai-compatible` needs it.")
    api_key: str | None = Field(None, description="Default: the provider's usual environment variable.")
    price: Annotated[Price | None, BeforeValidator(_free_if_zero)] = Field(
        None, description="Known models need none; 0 declares the model free."
    )
    context_window: Count | None = Field(None, description="In tokens. Default: the known size, else 128,000.")
    vision: bool = Field(True, description="With false it is sent no images. Otherwise it is, until it refuses them.")
    max_output_tokens: Count | None = Field(None, description="The longest reply. Default: its own limit, else 16,384.")
    request_timeout: Duration = Field(300, description="How long one request may take.")
    settings: Annotated[dict[str, Any], AfterValidator(_for_the_library)] = Field(
        {}, description="`temperature`, `reasoning_effort`, `extra_body` and pydantic-ai's other model settings."
    )


class Budget(Section):
    daily_usd: Cap | None = Field(None, description="The cap for a day.")
    monthly_usd: Cap | None = Field(None, description="The cap for a calendar month.")
    lifetime_usd: Cap | None = Field(None, description="The cap for all time.")
    per_call_max_usd: Cap | None = Field(None, description="The cap for one model call.")
    hard_cap: bool = Field(True, description="With false, a call past a cap goes through and is reported.")


class Limits(Section):
    subagent_depth: int = Field(2, ge=0, description="How deep subagents may nest.")
    subagents_per_run: int = Field(50, ge=0, description="Subagents in one run's whole tree.")
    agent_jobs: int = Field(20, ge=0, description="Live jobs that agents have created.")
    bus_hops: int = Field(8, ge=0, description="How often one message may be passed on.")


class Daemon(Section):
    concurrency: Count = Field(64, description="Runs in flight at once.")
    labels: Words = Field([], description="The `--label` values that this daemon takes.")
    rest_after: Duration = Field(600, description="Idle workers, and the idle web server, exit after this long.")
    dead_after: Duration = Field(30, description="In a cluster, the silence after which a worker's runs move.")


class Server(Section):
    host: str = Field("127.0.0.1", description="The address that the API and dashboard bind to.")
    port: Port = Field(8080, description="Their port.")
    token: str | None = Field(None, description="The bearer token. Generated if absent.")
    public_url: Url | None = Field(None, description="Their address behind a proxy or a tunnel. Links use it.")

    def local_url(self, port: int) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://{f'[{host}]' if ':' in host else host}:{port}"


class Docker(Section):
    image: str = Field("python:3.12-slim", description="The image for `--backend docker`.")
    images: Words = Field([], description="Other images that a model may name.")
    volumes: Names = Field([], description="Mounts, as `HOST:CONTAINER[:ro]`.")
    environment: Variables = Field({}, description="A map, or a list of `NAME=value`.")
    auto_remove: bool = Field(True, description="Remove the container when the run ends.")
    memory_limit: str | None = Field(None, description="Such as `2g`.")
    cpu_limit: float | None = Field(None, gt=0, description="In cores.")
    network: str | bool | None = Field(None, description="A Docker network, or `none`.")


class Sandbox(Section):
    network: bool = Field(False, description="Let commands reach the network.")
    hosts: Hosts = Field([], description="Hosts that commands may reach through a proxy, without the network.")
    read_only: Names = Field([], description="More paths that commands may read.")
    writable: Names = Field([], description="More paths that commands may write.")


class Ssh(Section):
    host: str | None = Field(None, description="A host name, or an alias from your ssh config.")
    port: Port | None = Field(None, description="Default: from your ssh config.")
    username: str | None = Field(None, description="Default: from your ssh config.")
    key_path: str | None = Field(None, description="A private key file.")
    working_dir: str | None = Field(None, description="Where commands start. Default: the remote home.")
    multiplexing: bool = Field(True, description="Share one connection between commands.")


class Singularity(Section):
    image: str | None = Field(None, description="A `.sif` file, a folder, or a URI.")
    binds: Names = Field([], description="Mounts, as `HOST:CONTAINER[:ro]`.")
    environment: Variables = Field({}, description="A map, or a list of `NAME=value`.")
    gpu: bool = Field(False, description="Pass NVIDIA GPUs through.")
    extra_args: Names = Field([], description="More arguments for the engine.")


class Daytona(Section):
    server_url: Url | None = Field(None, description="The API's address.")
    api_key: str | None = Field(None, description="Default: `DAYTONA_API_KEY`.")
    workspace_id: str | None = Field(None, description="A workspace to reuse. Without one, each run gets its own.")
    auto_start: bool = Field(True, description="Wake the workspace if it sleeps.")
    image: str | None = Field(None, description="The image of a new workspace.")


class Modal(Section):
    token_id: str | None = Field(None, description="Default: Modal's own settings.")
    token_secret: str | None = Field(None, description="Default: Modal's own settings.")
    gpu: str | None = Field(None, description="Such as `A10G`.")
    timeout: Duration | None = Field(None, description="The sandbox's life. Default: the run's time limit.")
    image: str | None = Field(None, description="A registry image.")
    packages: Names = Field([], description="Python packages to add to it.")


class Execution(Section):
    backend: str = Field("local", description="local, docker, ssh, singularity, daytona, modal, sandbox or auto.")
    pass_env: Words = Field([], description="Configured secrets that commands may see, by variable name.")
    walls: Literal["auto", "bubblewrap", "landlock", "none"] = Field(
        "auto", description="What contains commands on `local`: auto, bubblewrap, landlock or none."
    )
    docker: Docker = Field(default_factory=Docker)
    sandbox: Sandbox = Field(default_factory=Sandbox)
    ssh: Ssh = Field(default_factory=Ssh)
    singularity: Singularity = Field(default_factory=Singularity)
    daytona: Daytona = Field(default_factory=Daytona)
    modal: Modal = Field(default_factory=Modal)


def _bare_hosts(hosts: list[str]) -> list[str]:
    if wrong := next((host for host in hosts if "/" in host or "*" in host), None):
        raise ValueError(f"'{wrong}' is no host. Write each as nas.local or 10.0.0.5:8080, with no URL or range.")
    return [host.lower() for host in hosts]


def _by_bare_host(headers: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
    return dict(zip(_bare_hosts(list(headers)), headers.values(), strict=True))


class WebFetch(Section):
    allow_private: Annotated[Words, AfterValidator(_bare_hosts)] = Field(
        [], description="Hosts on private or loopback addresses that the tool may read."
    )
    headers: Annotated[dict[str, dict[str, str]], AfterValidator(_by_bare_host)] = Field(
        {}, description="For each host, headers to add, such as an API's key. The model never sees them."
    )


class WebSearch(Section):
    provider: Literal["ddgs", "searxng", "brave", "tavily", "none"] = Field(
        "ddgs", description="ddgs, which needs no key; searxng, brave or tavily; or none, to offer no search."
    )
    url: Url | None = Field(None, description="The SearXNG server, or another address for Brave's or Tavily's API.")
    api_key: str | None = Field(None, description="For Brave or Tavily.")

    @model_validator(mode="after")
    def _complete(self) -> "WebSearch":
        needed = {"searxng": "url", "brave": "api_key", "tavily": "api_key"}.get(self.provider)
        if needed and not getattr(self, needed):
            raise ValueError(f"The provider {self.provider} needs `{needed}`.")
        if self.provider == "ddgs" and (self.url or self.api_key):
            raise ValueError("Say whose `url` or `api_key` this is: set `provider` to searxng, brave or tavily.")
        return self


class Channel(Section):
    type: str | None = Field(None, description="telegram, discord, slack or email. Default: the channel's name.")
    url: str | None = Field(None, description="An Apprise URL, for any other service.")
    token: str | None = Field(None, description="The bot's token (Telegram, Slack, Discord).")
    app_token: str | None = Field(None, description="The app-level token for Socket Mode (Slack).")
    chat_id: str | None = Field(None, description="The default chat (Telegram).")
    allowed_users: Words = Field([], description="The user ids, or mail addresses, that are heard.")
    channel: str | None = Field(None, description="The default channel (Slack), or its id (Discord).")
    webhook_url: Url | None = Field(None, description="An incoming webhook (Discord, Slack).")
    api_url: Url | None = Field(None, description="Another address for the service's API.")
    link_previews: bool = Field(False, description="Let the service fetch the links in a message, to preview them.")
    smtp_url: str | None = Field(None, description="Where mail is sent: `smtps://USER:PASSWORD@HOST`.")
    imap_url: str | None = Field(None, description="Where mail is read: `imaps://USER:PASSWORD@HOST`.")
    sender: str | None = Field(None, alias="from", description="The address that mail comes from.")
    to: Names = Field([], description="The default recipients of mail.")


class Approvals(Section):
    notify: str | None = Field(None, description="Routes that are told when a run waits for a person.")
    expire_after: Duration = Field(86400, description="How long a run waits.")


class RemoteHost(Section):
    ssh_host: str = Field(description="One ssh destination.")
    enabled: bool = Field(True, description="With false, the host takes no jobs.")
    agent: Literal["nightcrew", "hermes"] | None = Field(None, description="Default: the one found there.")
    workspace_root: str | None = Field(None, description="The folder that every workspace must lie under.")
    default_workspace: str | None = Field(None, description="The workspace of a task that names none.")
    profile: str | None = Field(None, description="The default profile; on nightcrew, a persona.")
    allowed_profiles: Words = Field([], description="Other profiles that a caller may pick.")
    max_turns: int = Field(100, ge=1, le=5000, description="The cap on a task's turns.")
    task_timeout_seconds: int = Field(3600, ge=30, le=604800, description="The cap on a task's time.")
    connect_timeout_seconds: int = Field(15, ge=1, le=300, description="How long ssh may take to connect.")
    provider: str | None = Field(None, description="The provider that the agent there uses.")
    model: str | None = Field(None, description="The model that the agent there uses.")
    toolsets: Words = Field([], description="The toolsets that the agent there gets.")
    labels: Words = Field([], description="What `host: auto` picks by.")
    max_jobs: Count | None = Field(None, description="Jobs at once; more wait in a queue.")
    nightcrew_binary: str = Field("nightcrew", description="The command there.")
    hermes_binary: str = Field("hermes", description="The command there.")
    ssh_binary: str = Field("ssh", description="The ssh client here.")


class Remote(Section):
    default_host: str | None = Field(None, description="The host of a task that names none.")
    hosts: dict[str, RemoteHost] = {}


class Bus(Section):
    name: str | None = Field(None, description="This home's mailbox.")
    mcp_server: str | None = Field(None, description="The entry of `mcp_servers` that is a peerbus adapter to bridge.")


_TRANSPORTS = {"local": "stdio", "remote": "http", "streamablehttp": "http"}
_MCP_KEYS = {"transport": "type", "environment": "env", "serverUrl": "url", "httpUrl": "url", "http_headers": "headers"}


class McpServer(Section):
    type: Literal["stdio", "http", "sse"] | None = Field(None, description="stdio, http or sse. Default: as it looks.")
    enabled: bool = Field(True, description="With false, runs do not get its tools.")
    command: str | None = Field(None, description="A program that speaks MCP on stdio.")
    args: Names = Field([], description="Its arguments.")
    env: Variables = Field({}, description="Its environment.")
    cwd: str = Field("~", description="The folder that it starts in.")
    url: Url | None = Field(None, description="Or the address of an HTTP server.")
    headers: dict[str, str] = Field({}, description="Headers for that server.")
    timeout: Duration = Field(120, description="How long one call may take.")
    read_only: Words = Field([], description="Its tools that you vouch change nothing: names or globs.")

    @model_validator(mode="before")
    @classmethod
    def _as_other_clients_write_it(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        entry = {key if _MCP_KEYS.get(key) in data else _MCP_KEYS.get(key, key): value for key, value in data.items()}
        if isinstance(kind := entry.get("type"), str):
            kind = re.sub("[-_ ]", "", kind.lower())
            entry["type"] = _TRANSPORTS.get(kind, kind)
        if isinstance(entry.get("disabled"), bool) and "enabled" not in entry:
            entry["enabled"] = not entry.pop("disabled")
        if isinstance(words := entry.get("command"), list) and words and "args" not in entry:
            entry["command"], *entry["args"] = words
        return entry


def _with_a_unit(value: Any) -> Any:
    """Whoever writes 90 here means days, and 6m may be months. Either would lose their history."""
    if re.fullmatch(r"[\d.]+", text := str(value).strip().lower()):
        raise ValueError(f"A bare number means seconds. Write {text}d for days, or {text}s.")
    if found := re.fullmatch(r"(\d+(?:\.\d+)?) *(m|mos?|months?)", text):
        days = f"{float(found[1]) * 30:g}d"
        raise ValueError(f"For {found[1]} months, write {days}. For minutes, write {found[1]}min.")
    return value


class Config(Section):
    model: str | None = Field(None, description="A key of `models`, or `provider:name`.")
    fallback_models: Words = Field([], description="Tried in order when the model fails.")
    models: dict[str, Model] = {}
    timezone: Zone | None = Field(None, description="Default: the machine's. Budget days follow it.")
    database_url: str | None = Field(None, description="A PostgreSQL URL. Default: SQLite in the home.")
    retention: Annotated[Duration, BeforeValidator(_with_a_unit)] = Field(
        90 * 86400, description="How long runs are kept. The ledger and the audit trail stay."
    )
    budget: Budget = Field(default_factory=Budget)
    limits: Limits = Field(default_factory=Limits)
    daemon: Daemon = Field(default_factory=Daemon)
    server: Server = Field(default_factory=Server)
    execution: Execution = Field(default_factory=Execution)
    web_fetch: WebFetch = Field(default_factory=WebFetch)
    web_search: WebSearch = Field(default_factory=WebSearch)
    channels: dict[str, Channel] = {}
    approvals: Approvals = Field(default_factory=Approvals)
    remote: Remote = Field(default_factory=Remote)
    bus: Bus = Field(default_factory=Bus)
    mcp_servers: dict[str, McpServer] = {}
