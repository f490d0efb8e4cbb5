SUPPORTED: tuple[str, ...]
VECTOR: str
