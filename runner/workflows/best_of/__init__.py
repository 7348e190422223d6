"""`--best-of`: several sessions on one prompt, of which the smallest change that passes is delivered."""
