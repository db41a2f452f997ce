"""Tables with a row for each step: CSV, JSON Lines, and other tools' Parquet and Arrow."""
