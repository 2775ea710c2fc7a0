"""Search, pruning, retry and retention policy. Nothing here imports Ray."""
