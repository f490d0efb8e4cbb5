"""Communication between ranks: granting splits, collectives, and failing together."""
