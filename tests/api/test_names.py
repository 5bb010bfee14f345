from pkgutil import iter_modules

import convplan


def test_no_module_hides_a_public_name():
    """Importing a module makes it an attribute of the package, in the place of a function."""
    modules = {module.name for module in iter_modules(convplan.__path__)}
    assert modules.isdisjoint(convplan.__all__)


def test_every_public_name_can_be_imported():
    assert all(getattr(convplan, name) for name in convplan.__all__)
