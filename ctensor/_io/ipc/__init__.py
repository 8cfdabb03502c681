"""Memory that is shared between processes."""
