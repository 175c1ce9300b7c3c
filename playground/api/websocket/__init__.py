"""The websocket at `/ws/v1/`."""
