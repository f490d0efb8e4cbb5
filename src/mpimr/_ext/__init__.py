"""The compiled inner loops. Their sources are in ext/; this folder holds their declarations."""
