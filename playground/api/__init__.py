"""The interfaces that programs use. Each folder translates one protocol, and the rest is shared."""
