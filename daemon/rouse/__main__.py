"""`python -m rouse`."""

from rouse.cli.main import main

main(prog_name="rouse")
