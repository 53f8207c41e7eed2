"""A run from end to end: read the images, fill the cache, search, teach the exits."""
