"""The libraries that a program loads in place of NVIDIA's, and the variables that make it do so."""
