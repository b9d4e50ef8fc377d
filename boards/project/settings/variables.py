"""Every setting that comes from the environment. docs/settings.md is written from these declarations."""

from boards.project.data_directory import DEFAULT_DATA_DIRECTORY, parse_directory
from boards.project.settings.env import (
    VariableSection,
    build_choice_parser,
    build_url_parser,
    parse_boolean,
    parse_day_count,
    parse_host_names,
    parse_model_name,
    parse_origin,
    parse_origins,
    parse_positive_integer,
    parse_redis_url,
)

_installation = VariableSection("The installation")
CREWBOARD_HOME = _installation(
    "CREWBOARD_HOME",
    parse_directory,
    "The data directory. In embedded mode, anyone who can read it has access to every card and secret.",
    DEFAULT_DATA_DIRECTORY,
)
DATABASE_URL = _installation(
    "DATABASE_URL",
    build_url_parser("postgresql", "postgres"),
    "`postgresql://USER:PASSWORD@HOST/NAME`. With `REDIS_URL`, any number of processes share the work. One without "
    "the other is refused. Setting it [moves no data](data.md#from-embedded-to-servers-or-back).",
    unset="SQLite",
)
REDIS_URL = _installation(
    "REDIS_URL",
    parse_redis_url,
    "`redis://` or `rediss://`, for Redis or Valkey. It carries wake-ups, live updates and rate-limit counters. "
    "Losing its contents loses no card. It [can be shared](deployment.md#redis). With `rediss://`, its certificate "
    "is verified.",
    unset="In memory",
)
CREWBOARD_SECRET_KEY = _installation(
    "CREWBOARD_SECRET_KEY",
    str,
    "Signs sessions and cards' tokens, and encrypts stored secrets. A process whose key differs from the one that "
    "set up the database refuses to start.",
    unset="Generated on first use, and stored in `secret_key` in the data directory",
)
CREWBOARD_RETENTION_DAYS = _installation(
    "CREWBOARD_RETENTION_DAYS",
    parse_day_count,
    "Finished cards are [deleted](data.md#retention) after this many days.",
    unset="No limit",
)
CREWBOARD_NOTICE = _installation("CREWBOARD_NOTICE", str, "A line of text on every page, such as “Staging”.")

_addresses = VariableSection("Addresses")
CREWBOARD_URL = _addresses(
    "CREWBOARD_URL",
    parse_origin,
    "The address that people use, such as `https://board.example.com`. Links start with it, and the server "
    "[answers to its name](security.md#host-names). With `https://`, cookies go over TLS only, and "
    "[browsers are told to insist on it](security.md#behind-an-https-proxy).",
    unset="The address that the server listens on",
)
CREWBOARD_ALLOWED_HOSTS = _addresses(
    "CREWBOARD_ALLOWED_HOSTS",
    parse_host_names,
    "Additional host names, separated by commas, such as `web` for calls from another container. With "
    "neither this nor `CREWBOARD_URL`, the server answers only to `localhost` and to IP addresses.",
)
CREWBOARD_ALLOWED_ORIGINS = _addresses(
    "CREWBOARD_ALLOWED_ORIGINS",
    parse_origins,
    "Origins such as `https://app.example.com`, separated by commas, whose pages may follow, answer and rate a card "
    "with its [token](conversations.md). They can make no other cross-origin call.",
)

_models = VariableSection("Models")
CREWBOARD_MODEL = _models(
    "CREWBOARD_MODEL",
    parse_model_name,
    "The model, as `provider/name`, for every crew that names none. Changing it changes those crews without making a "
    "new version.",
)
CREWBOARD_EMBEDDING_MODEL = _models(
    "CREWBOARD_EMBEDDING_MODEL",
    str.strip,
    "The local ONNX model with which learned routing and knowledge search compare meaning: a Hugging Face name, "
    "downloaded on first use, or a directory. With `none`, nothing is downloaded, and they compare only words.",
    "Xenova/all-MiniLM-L6-v2",
)

_notices = VariableSection("Notices and webhooks")
EMAIL_URL = _notices(
    "EMAIL_URL",
    build_url_parser("smtp+tls", "smtp+ssl", "smtp"),
    "`smtp+tls://USER:PASSWORD@HOST` (port 587), `smtp+ssl://` (465) or `smtp://` (25, unencrypted). Without it no "
    "[notice](notices.md) and no password link can go by e-mail.",
)
CREWBOARD_EMAIL_FROM = _notices(
    "CREWBOARD_EMAIL_FROM",
    str.strip,
    "The sender. Most mail servers refuse the default.",
    "Crewboard <crewboard@localhost>",
)
CREWBOARD_SLACK_API = _notices(
    "CREWBOARD_SLACK_API",
    build_url_parser("https", "http"),
    "Where a Slack bot's messages, and its token, are sent.",
    "https://slack.com/api",
)
CREWBOARD_PRIVATE_WEBHOOKS = _notices(
    "CREWBOARD_PRIVATE_WEBHOOKS",
    parse_boolean,
    "`true` lets webhooks reach loopback and private addresses, so whoever can add one can post to your internal "
    "services.",
    "false",
)

_load = VariableSection("Load")
CREWBOARD_MAX_RUNS = _load(
    "CREWBOARD_MAX_RUNS",
    parse_positive_integer,
    "The most cards that one worker runs at once; others wait in their queues. Lower it to bound a worker's memory "
    "and sockets.",
    "2000",
)
CREWBOARD_LEASE_SECONDS = _load(
    "CREWBOARD_LEASE_SECONDS",
    parse_positive_integer,
    "How long a dead or frozen worker keeps its cards. Shorter recovers sooner, but takes cards from a worker that "
    "was only slow, and its model calls in flight are paid for again.",
    "20",
)
CREWBOARD_RATE_LIMIT = _load(
    "CREWBOARD_RATE_LIMIT",
    parse_positive_integer,
    "The maximum REST calls per minute for each key. Further calls get status 429, with `Retry-After`.",
    "6000",
)

_logs = VariableSection("Logs")
CREWBOARD_LOG_FORMAT = _logs(
    "CREWBOARD_LOG_FORMAT",
    build_choice_parser("text", "json"),
    "`json` writes each [log line](operations.md#logs) as one object.",
    "text",
)
CREWBOARD_LOG_LEVEL = _logs(
    "CREWBOARD_LOG_LEVEL",
    build_choice_parser("warning", "info", "debug"),
    "`info` adds a line for each event of each card. `debug` adds exceptions' messages and what MCP servers print, "
    "which may quote a customer.",
    "warning",
)

_monitoring = VariableSection("Traces and Flower")
OTEL_EXPORTER_OTLP_ENDPOINT = _monitoring(
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    build_url_parser("https", "http"),
    "The base URL of an OTLP/HTTP collector, such as `http://collector:4318`, to which every process sends "
    "[traces](workers.md#traces). OpenTelemetry's other `OTEL_*` variables then apply too.",
    unset="No traces",
)
OTEL_EXPORTER_OTLP_TRACES_ENDPOINT = _monitoring(
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    build_url_parser("https", "http"),
    "The full URL for traces, for a collector whose path is not `/v1/traces`. It also turns traces on.",
)
FLOWER_BASIC_AUTH = _monitoring(
    "FLOWER_BASIC_AUTH",
    str.strip,
    "`USER:PASSWORD` for [Flower](workers.md#flower). Separate several with commas.",
    unset="Flower refuses to start",
)
