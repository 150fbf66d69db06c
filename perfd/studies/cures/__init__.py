"""What would cost less."""
