"""Where to edit: the parts of a file, and how likely each is to be the one."""
