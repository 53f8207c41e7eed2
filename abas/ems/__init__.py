"""Label-free signals, and the scores that are made of them."""
