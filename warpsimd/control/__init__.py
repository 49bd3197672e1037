"""Python's own control flow on run-time values: a function's statements are rewritten into calls."""
