"""The turn: ask the model, run its calls, and stop within the budget."""
