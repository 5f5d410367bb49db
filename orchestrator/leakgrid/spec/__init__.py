"""From a spec as the user wrote it to validated settings."""
