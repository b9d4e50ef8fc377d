"""How long pages and REST calls take, on little data and on much."""
