"""Numbers and arrays that note how host code uses them, so that generated code can repeat that for others."""
