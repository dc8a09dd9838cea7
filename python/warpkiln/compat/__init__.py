"""Other libraries' interfaces, served by Warpkiln's ops."""
