"""The one way in: turns a file, folder, pipe, archive or wheel into images of device code."""
