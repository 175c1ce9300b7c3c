"""Every script that measures Hotloop. They start servers and models with the tests' helpers."""
