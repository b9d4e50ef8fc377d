"""Celery's command line, restricted to Crewboard's application and broker."""

import os

import click
from django.conf import settings
from kombu.exceptions import OperationalError

from boards.project.celery import celery_app, get_redis_key_prefix
from crews.common.exceptions import ApplicationError

_REPLACED_SUBCOMMANDS = ("worker", "beat", "multi")
_BROKER_SUBCOMMANDS = ("status", "inspect", "control", "purge", "events", "call", "graph")
# The global options that select another application or broker, and the variable from which Celery reads each.
_VARIABLES_BY_FIXED_OPTION = {
    "app": "APP",
    "broker": "BROKER_URL",
    "result_backend": "RESULT_BACKEND",
    "loader": "LOADER",
    "config": "CONFIG_MODULE",
}


def run_celery_command(arguments: list[str]) -> None:
    """Run `celery` with `arguments`, and exit with its status."""
    for name in list(os.environ):
        if name.startswith("CELERY_") or name in _VARIABLES_BY_FIXED_OPTION.values():
            del os.environ[name]

    from celery.bin.celery import celery as celery_command

    subcommand = _parse_subcommand(celery_command, arguments)
    if subcommand in _REPLACED_SUBCOMMANDS:
        raise ApplicationError("Start a worker with `crewboard worker`, which also runs Celery beat.")
    for name in _REPLACED_SUBCOMMANDS:
        del celery_command.commands[name]  # so that the help doesn't offer it
    if "--help" not in arguments:
        if subcommand == "flower":
            _configure_flower()
        elif subcommand in _BROKER_SUBCOMMANDS:
            _check_broker_connection()
    celery_app.set_default()
    celery_command.main(arguments, prog_name="crewboard celery", default_map={"app": celery_app})


def _parse_subcommand(celery_command: click.Group, arguments: list[str]) -> str | None:
    """Return the subcommand in `arguments`, after rejecting the global options that Crewboard's settings replace."""
    context = click.Context(celery_command, resilient_parsing=True)  # Celery itself reports a syntax error
    options, remaining_arguments, _ = celery_command.make_parser(context).parse_args(list(arguments))
    for name in _VARIABLES_BY_FIXED_OPTION:
        if isinstance(options.get(name), str):
            raise ApplicationError(
                f"--{name.replace('_', '-')} is not supported. The application is Crewboard's, on REDIS_URL."
            )
    return next(iter(remaining_arguments), None)


def _check_broker_connection() -> None:
    """Raise `ApplicationError` if Redis can't be reached, since the application would retry without a limit."""
    try:
        with celery_app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
    except OperationalError as error:
        raise ApplicationError(f"Redis can't be used: {error} Start Redis, and check REDIS_URL.") from None


def _configure_flower() -> None:
    """Require a password, and make Flower read-only and local unless its own options say otherwise."""
    credentials = [entry.partition(":") for entry in settings.FLOWER_BASIC_AUTH.split(",")]
    if not all(user and password for user, _, password in credentials):
        raise ApplicationError("Flower needs a password. Set FLOWER_BASIC_AUTH to USER:PASSWORD, with no comma in it.")
    for name, default in (("FLOWER_ADDRESS", "127.0.0.1"), ("FLOWER_READ_ONLY", "true")):
        os.environ[name] = os.environ.get(name) or default
    # Flower reads the queues' lengths with a Redis client of its own.
    celery_app.conf.broker_transport_options = {
        **celery_app.conf.broker_transport_options,
        "global_keyprefix": get_redis_key_prefix(),
    }
