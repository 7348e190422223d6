# Beneath every other layer.
version: 1
mode: ask
