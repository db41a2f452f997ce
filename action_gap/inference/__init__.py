"""The statistics: arrays in, estimates out. Nothing here knows of a `Memory`, a file, a backend or a sentence."""
