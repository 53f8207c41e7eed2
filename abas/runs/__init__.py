"""What a run keeps on disk. Reading it needs neither torch nor Ray."""
