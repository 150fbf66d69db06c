"""A described agent under one read policy."""
