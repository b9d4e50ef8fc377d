"""Business hours: parsing a schedule, its holidays, and arithmetic on open time."""
