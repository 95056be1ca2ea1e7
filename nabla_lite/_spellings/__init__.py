"""Other libraries' ways of writing the same things: thin spellings over the array functions."""
