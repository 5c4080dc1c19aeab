"""One module for each service that can be heard."""
