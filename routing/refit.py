"""The entry point of the child process that refits a crew's router: `python -m routing.refit CREW_ID`."""

import os
import sys

import django

_NICENESS = 10


def main() -> None:
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    django.setup()
    # Models can be imported only after django.setup().
    from crews.config.models import Crew
    from routing.services.training import refit_router

    refit_router(Crew.objects.get(pk=int(sys.argv[1])), in_background=True)


if __name__ == "__main__":
    main()
