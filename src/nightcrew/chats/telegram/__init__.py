"""Telegram, inbound: buttons, replies and chats."""
