"""Selection and download of files from the ENCODE portal."""
