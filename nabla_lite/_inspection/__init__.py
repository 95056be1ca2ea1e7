"""Looking inside: graphs as text and as pictures, profiles, and the search for a NaN."""
