"""The `hardwon` command. `load` stands above the other folders, so its commands join here."""

from hardwon.load.cli import app as load
from hardwon.ops import cli

cli.app.add_typer(load)


def main() -> None:
    cli.run()


if __name__ == "__main__":
    main()
