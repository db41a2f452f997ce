"""`gaps`: from logs to a report on what to change, and how far to trust that."""
