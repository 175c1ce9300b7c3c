"""The protocol between clients and workers: Redis keys, the Lua scripts on them, and encodings."""
