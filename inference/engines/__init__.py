"""The engines, which turn token ids into token ids."""
