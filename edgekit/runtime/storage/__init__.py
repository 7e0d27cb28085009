"""Output folders, their JSON documents, and the cache's location."""
