"""`hotloop fix`: the agent on a local folder, in a terminal. Nothing here needs Django."""
