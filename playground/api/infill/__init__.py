"""The completion route of llama.cpp."""
