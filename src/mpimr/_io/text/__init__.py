"""Reading text: from stored bytes to lines, and from lines to tables and matrices."""
