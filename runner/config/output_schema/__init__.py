"""The JSON Schema that an agent's last reply must fit."""
