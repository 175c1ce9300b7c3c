"""The stages that decide where a reply ends. `choice` lines them up for a completion."""
