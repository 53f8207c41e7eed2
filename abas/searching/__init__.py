"""BOHB: what to try next. Nothing here imports torch or Ray."""
