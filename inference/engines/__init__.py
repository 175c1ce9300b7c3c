"""The engines, each of which takes a prompt's token ids and generates the reply's."""
