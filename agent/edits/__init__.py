"""From a place to a prompt, and from the reply to a new version of the file."""
