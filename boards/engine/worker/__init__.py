"""A worker process: its event loop, lease, publishers and periodic jobs."""
