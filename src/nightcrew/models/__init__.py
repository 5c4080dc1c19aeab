"""Language models behind one request and one reply."""
