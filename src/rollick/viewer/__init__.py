"""`rollick view`: a local page over run folders, which it only reads."""
