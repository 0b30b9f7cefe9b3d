"""How the run commands show launches."""
