"""End-to-end tests of the ulnet command-line program."""
