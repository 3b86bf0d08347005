"""The Leopard architectures."""
