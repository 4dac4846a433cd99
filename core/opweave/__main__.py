"""`python -m opweave`."""

from opweave.cli.main import main

if __name__ == "__main__":
    main()
