// Ace would add inline styles, which the page's policy forbids, and its diff extension does so as
// it loads. This plain script runs before that. The page links the same styles as a file.

ace.config.set("useStrictCSP", true);
