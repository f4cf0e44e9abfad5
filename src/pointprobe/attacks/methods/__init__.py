"""The attacks, one paper or family a file."""
