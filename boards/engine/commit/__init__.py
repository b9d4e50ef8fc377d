"""Committing mutations in batches, and scheduling tasks in the same transaction."""
