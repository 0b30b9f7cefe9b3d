"""NVIDIA's formats for device code: cubins and fatbins."""
