"""One prompt over many items."""
