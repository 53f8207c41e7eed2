"""The only code that reads target labels. Nothing that trains or selects may import it."""
