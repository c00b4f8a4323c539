class RollcastError(Exception):
    """Something the user can mend. The message gives the cause and the remedy."""
