"""The same model APIs, at a cloud's address and with its credentials."""

from .azure import Azure, AzureChat
from .bedrock import Bedrock
from .vertex import VertexAnthropic, VertexGemini

__all__ = ["Azure", "AzureChat", "Bedrock", "VertexAnthropic", "VertexGemini"]
