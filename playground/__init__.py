"""The Django project: the pages, the websocket, and the launcher behind `hotloop`."""
