"""Print the crew file's JSON Schema, for editors."""

import json
from typing import Any

from boards.management.base import CrewboardCommand
from crews.config.schema.crew import build_crew_json_schema


class Command(CrewboardCommand):
    prepares_database = False

    def handle(self, *args: Any, **options: Any) -> None:
        self.stdout.write(json.dumps(build_crew_json_schema(), ensure_ascii=False, indent=2))
