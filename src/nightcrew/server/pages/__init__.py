"""The dashboard. Its pages only read: their forms and buttons call the JSON routes."""
