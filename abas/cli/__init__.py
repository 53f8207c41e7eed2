"""The command line: parsing and printing, on top of `abas.api`."""
