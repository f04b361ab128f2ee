"""`fastreg fit`."""
