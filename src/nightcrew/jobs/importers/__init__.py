"""Moving jobs in and out."""
