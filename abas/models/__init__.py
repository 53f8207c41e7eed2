"""Backbones cut into blocks, and the exits on top of them."""
