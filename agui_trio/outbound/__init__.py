"""Outgoing HTTP for long streams, shared by terminals and remote agents."""

from .headers import raw_headers
from .sender import Send, open_sender, sender_for

__all__ = ["Send", "open_sender", "raw_headers", "sender_for"]
