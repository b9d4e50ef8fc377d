"""The models of a task, its board, its history and its attachments."""
