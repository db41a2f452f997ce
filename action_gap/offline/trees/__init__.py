"""Fitted max-Q iteration with gradient-boosted trees. Nothing here loads Keras."""
