"""What the commands return, save and load."""
