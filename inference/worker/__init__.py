"""The process that owns a device and serves requests from Redis, one at a time."""
