"""`fastreg bench`."""
