"""A user's own data: `data.kind: file`. Only `config` and `names` are light to import."""
