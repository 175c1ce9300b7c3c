"""What programs talk to: the websocket and the health check."""
