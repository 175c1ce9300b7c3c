"""`hotloop chat`: a conversation with the agent about a local folder, which editors share."""
