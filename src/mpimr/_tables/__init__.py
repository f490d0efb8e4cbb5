"""Tables in any format: their types and names, and conversion to declared ones."""
