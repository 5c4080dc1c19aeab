"""Personas, the decision on each tool call, approvals and the audit trail."""
