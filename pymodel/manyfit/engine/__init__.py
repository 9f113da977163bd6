"""The one replicate loop: units, draws, inner splits, chunks, executors and checkpoints."""
