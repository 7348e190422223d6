"""The host side: the turn loop, the log, the checkpoints and the command line. Private."""
