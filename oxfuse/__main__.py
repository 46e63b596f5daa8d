"""`python -m oxfuse` is the `oxfuse` command."""

from oxfuse.cli import main

if __name__ == "__main__":
    main()
