"""Run the command line as ``python -m dmvc``."""

from dmvc.cli.app import main

if __name__ == "__main__":
    main()
