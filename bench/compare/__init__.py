"""`pvnfs bench compare`. It uses only Python's standard library."""
