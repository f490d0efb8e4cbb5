"""Hadoop Streaming: programs that read and write lines, as a stage of the engine."""
