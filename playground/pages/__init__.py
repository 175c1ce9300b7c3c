"""What people look at: the playground page."""
