"""Create, list, update or revoke API keys."""

from argparse import BooleanOptionalAction
from typing import Any

from django.core.management.base import CommandParser

from boards.management.base import CrewboardCommand, add_json_argument, add_role_arguments, parse_role_options
from boards.management.io import format_table, format_timestamp
from crews.accounts.actor import CLI_ACTOR, format_roles
from crews.accounts.serializers import ListedKey
from crews.accounts.services.keys import create_key, list_keys, revoke_key, set_memory_sharing

_SHARE_MEMORY_HELP = "let a submitter key share memory with staff and with other keys that share"


class Command(CrewboardCommand):
    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        create = actions.add_parser("create", help="print a new key; it is not shown again")
        add_role_arguments(create, "default: submitter")
        create.add_argument("--share-memory", action="store_true", help=_SHARE_MEMORY_HELP)
        update = actions.add_parser("update", help="set whether a key shares memory")
        update.add_argument("--share-memory", action=BooleanOptionalAction, required=True, help=_SHARE_MEMORY_HELP)
        for action in (create, update, actions.add_parser("revoke", help="revoke a key immediately")):
            action.add_argument("name", help="what the key is called in lists and in histories")
            add_json_argument(action)
        add_json_argument(actions.add_parser("list", help="print the keys' names, roles and last use"))

    def handle(self, *args: Any, **options: Any) -> None:
        if options["action"] == "list":
            keys = list_keys(CLI_ACTOR)
            rows = [(key["name"], _describe_access(key), format_timestamp(key["last_used_at"])) for key in keys]
            self.print_result(options, keys, format_table(("Key", "Roles", "Last used"), rows))
        elif options["action"] == "create":
            roles = parse_role_options(options, "submitter")
            key = create_key(options["name"], roles, share_memory=options["share_memory"])
            self.print_result(options, {"name": options["name"], "key": key, "roles": roles}, key)
        elif options["action"] == "update":
            updated = set_memory_sharing(options["name"], options["share_memory"])
            self.print_result(options, updated, f"{updated['name']}: {_describe_access(updated)}.")
        else:
            revoke_key(options["name"])
            self.print_result(options, {"name": options["name"], "revoked": True}, f"Revoked {options['name']}.")


def _describe_access(key: ListedKey) -> str:
    return format_roles(key["roles"]) + (", shares memory" if key["share_memory"] else "")
