"""Run the command line as ``python -m fdus``."""

from fdus.cli import main

if __name__ == "__main__":
    main()
