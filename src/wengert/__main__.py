"""`python -m wengert`: run a program with `import jax` giving Wengert."""

from wengert.compat._launcher import main

if __name__ == "__main__":
    main()
