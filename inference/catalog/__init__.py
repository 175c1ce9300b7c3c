"""`hotloop models` lists the models that fit this machine, and the ceiling on their speed."""
