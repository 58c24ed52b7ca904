"""compile."""

import click

from darm_pg import progress
from darm_pg.native import kernel_cache
from darm_pg.output import tell


@click.command()
def compile() -> None:
    """Fill the kernel cache, with no database. Use it when building an image."""
    with progress.shown():
        folder = kernel_cache.compile_all()
    tell(f"The compiled kernels are in {folder}.")
