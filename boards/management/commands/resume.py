"""Undo a pause."""

from boards.management.commands import pause


class Command(pause.Command):
    paused = False
