"""What any computation here needs to run: compiled programs, padded shapes, batches and a search on the host."""
