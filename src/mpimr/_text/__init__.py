"""Text as chunks and lines, and the judging of its layout."""
