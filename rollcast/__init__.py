"""The front door: the command line, the file reader and the demo."""
