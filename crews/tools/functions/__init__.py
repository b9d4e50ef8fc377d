"""Runs a crew's Python functions, for tools and guardrails, in child processes that can be killed."""
