"""Real servers and faults for the tests, private to each test and bound to loopback."""
