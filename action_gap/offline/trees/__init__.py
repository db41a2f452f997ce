"""Fitted max-Q iteration with gradient-boosted trees. Nothing here loads Keras.

Trees that stop early understate what the best action gains over the logged ones, and a small bias in one backup adds up
over the horizon. So the values' common level tends to be low.
"""
