"""What clients and workers agree on: the Redis keys, the scripts that change them, the encoding."""
