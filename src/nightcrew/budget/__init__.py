"""Spending caps and the ledger."""
