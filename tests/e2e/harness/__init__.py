"""Real servers, daemons and guests for the end-to-end tests. conftest.py makes fixtures of them."""
