"""Pure decisions about what an agent may do. No Docker, no HTTP. Private."""
