"""One thin module per subcommand: read, compute, show."""
