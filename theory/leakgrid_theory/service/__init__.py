"""The theory over HTTP. docs/theory-service.md describes it."""
