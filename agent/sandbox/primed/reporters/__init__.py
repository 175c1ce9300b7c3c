"""What other test runners load, so that they write each test's result to $HOTLOOP_REPORT."""
