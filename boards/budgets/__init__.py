"""Limits on tasks and crews, and the reservations that enforce them before each model call."""
