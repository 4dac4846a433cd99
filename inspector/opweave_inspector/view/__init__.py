"""From a compiled function to what the page shows, as plain functions that know nothing of HTTP."""
