"""`hotloop fix`: the agent on a local folder, in a terminal. Nothing here needs Django.

`hotloop chat` and `hotloop acp` share its flags, its `LocalAgent` and its model.
"""
