"""The run folder: its record, its policy's files and its checkpoints."""
