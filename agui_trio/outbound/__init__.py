"""Every outgoing HTTP request: one check of its URL and headers, and one way to connect."""

from .parts import below, checked_url, raw_headers, timeouts
from .sender import Connections, Send, open_sender, read_at_most, sender_for, through
from .sockets import CertificateError, connect, tls_context

__all__ = [
    "CertificateError",
    "Connections",
    "Send",
    "below",
    "checked_url",
    "connect",
    "open_sender",
    "raw_headers",
    "read_at_most",
    "sender_for",
    "through",
    "timeouts",
    "tls_context",
]
