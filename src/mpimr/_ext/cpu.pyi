VECTOR: str
