"""A reader for each document format. `parser_process` finds each `read_<format>` function by name."""
