"""Builds the prompt context, transcript and effective settings of a task's agent."""
