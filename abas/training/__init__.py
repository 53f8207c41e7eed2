"""One trial: its batches, its steps, its snapshots and its checkpoint."""
