"""Deriving a task's next operation from its stored state, and applying each operation's result."""
