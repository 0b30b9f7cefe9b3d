"""What every command shares: options, input, output, progress and exit statuses."""
