"""OpenAI's routes: completions, chat completions, responses and models."""
