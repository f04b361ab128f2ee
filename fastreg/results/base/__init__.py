"""What results of all kinds are built from."""
