"""Looking after stored sessions: listing, removing, and freeing what they held."""
