"""The search for a change that makes failing tests pass: many cheap tries, judged by the tests."""
