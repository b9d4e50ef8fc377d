"""The engine, which runs tasks as a series of operations with a commit after each."""
