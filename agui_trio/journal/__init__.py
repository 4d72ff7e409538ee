"""A thread as records, with no I/O: the tree, joining a request, replay and the writer."""
