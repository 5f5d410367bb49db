"""A model that the user already has: from it, or from its saved predictions, to what an audit needs."""
