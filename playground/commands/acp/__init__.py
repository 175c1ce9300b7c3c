"""`hotloop acp`: the conversation of `hotloop chat`, by the Agent Client Protocol."""
