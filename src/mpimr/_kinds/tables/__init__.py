"""Jobs of keys and values: a user's mapper and reducer on the engine."""
