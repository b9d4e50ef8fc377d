"""PDF, which stores positioned glyphs. Reading order and tables are rebuilt from their coordinates."""
