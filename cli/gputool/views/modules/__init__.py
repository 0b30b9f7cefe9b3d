"""What `inspect-segments` and `pack-module` show."""
