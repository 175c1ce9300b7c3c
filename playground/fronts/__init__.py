"""The HTTP routes that existing clients know: OpenAI's, and llama.cpp's `/infill`."""
