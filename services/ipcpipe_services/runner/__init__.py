"""The pipeline file, the processes that run its nodes, and their supervisor."""
