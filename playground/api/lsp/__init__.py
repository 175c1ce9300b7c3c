"""`hotloop lsp`: a language server that gets its completions from a running Hotloop."""
