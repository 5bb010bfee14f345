"""Checking what a caller points at, which may stand for several networks."""

from convplan.checks.checked import Checked
from convplan.checks.covered import Covered
from convplan.checks.networks import check_network
from convplan.diagnostics import SpecError
from convplan.network.configuration import is_configuration, read_configuration
from convplan.network.models import ModelNetwork
from convplan.network.opening import Network, SpecLike, names_python, open_network
from convplan.network.options import Choices
from convplan.spec.positions import locate
from convplan.spec.recognise import is_block_file


def check_all(spec: SpecLike, choices: Choices, fixes: bool) -> Checked:
    """All the networks that something stands for: each mark of a file, or each variant."""
    if names_python(spec):
        from convplan.checks.python import check_python

        return check_python(str(spec), choices, with_fixes=fixes)
    try:
        network = open_network(spec, choices)
    except SpecError as error:
        return Checked(error.diagnostics, None)
    return check_with_variants(network, fixes)


def check_one(spec: SpecLike, choices: Choices, fixes: bool) -> Checked:
    """One network: the spec itself or the variant that is chosen, or a file's one model."""
    if names_python(spec):
        from convplan.network.python_files import sole_target

        sole_target(str(spec), choices)  # which refuses a file with several marks
        return check_all(spec, choices, fixes)
    try:
        network = open_network(spec, choices)
    except SpecError as error:
        return Checked(error.diagnostics, None)
    return check_network(network, fixes)


def check_with_variants(network: Network, fixes: bool) -> Checked:
    """A configuration or a file of blocks is checked as what it is."""
    if isinstance(network, ModelNetwork):
        return check_network(network, fixes)
    try:
        source = network.with_includes
        if is_configuration(source.main):
            read_configuration(source.main)
            return Checked((), None, Covered(("the configuration",)))
        if is_block_file(source.main.data):
            from convplan.spec.block_files import block_file_faults

            covered = Covered(("the blocks' keys; only a spec gives them shapes",))
            return Checked(locate(block_file_faults(source), source), None, covered)
    except SpecError as error:
        return Checked(error.diagnostics, None)
    checked = check_network(network, fixes)
    if checked.plan is None or not source.data.get("variants"):
        return checked
    from convplan.checks.variants import with_variants

    return with_variants(network, checked, fixes)
