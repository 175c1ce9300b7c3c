"""Speed records, and the dashboard that shows them."""
