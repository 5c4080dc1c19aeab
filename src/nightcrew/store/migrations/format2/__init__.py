"""The steps from format 1 to format 2, one module for each part that changed."""
