"""The operations of an agent's turn: prompts, built-in tools, guardrails and planning."""
