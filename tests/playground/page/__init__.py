"""Tests of the page. They are a package, so that they can share one browser."""
