"""Document collections that agents search: parsing, chunking, embedding and ranking."""
