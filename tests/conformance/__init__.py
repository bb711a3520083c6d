"""One suite of reads, for either client on either kind of server."""
