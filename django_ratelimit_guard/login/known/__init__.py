"""The rows of login/table.py, in one module for each package. Any site imports all of them."""
