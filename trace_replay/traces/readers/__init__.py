"""One module for each format of trace."""
