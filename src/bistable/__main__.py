"""`python -m bistable`, which is how torchrun starts the command."""

from bistable.cli.main import main

if __name__ == "__main__":
    main()
