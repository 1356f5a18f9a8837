"""One module for each family of file formats, with `decode(bytes)` and `encode(Picture)`."""
