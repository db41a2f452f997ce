"""Members, each fitted to half of the clusters: fitting them, their policy, and its verdicts."""
