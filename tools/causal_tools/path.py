"""`causal-imaging path`."""

from causal_imaging.bundle.catalogue import bundle_folder


def path(bundle: str) -> None:
    """Print the folder of an installed bundle, such as mambo_net."""
    print(bundle_folder(bundle))
