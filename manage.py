#!/usr/bin/env python
"""The same as the `crewboard` command."""

from boards.project.cli import main

if __name__ == "__main__":
    main()
