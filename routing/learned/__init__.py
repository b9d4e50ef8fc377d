"""A small local classifier that learns from labelled messages and abstains unless confident. It uses no database."""
