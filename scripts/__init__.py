"""The Python behind the scripts in this folder. It is not installed with the product."""
