"""Specs as people write and save them, and specs past the limits."""

import contextlib

import pytest
import tomli
from hypothesis import given, settings
from hypothesis import strategies as st

import convplan
from convplan.spec.expressions import ExpressionError, divisible, evaluate
from convplan.spec.positions import find
from convplan.spec.write import to_toml, toml_value
from tests.helpers import SPECS, chain, error, errors, shapes

INPUT = 'input = { shape = [8, 8, 3], layout = "HWC" }\n'
CLEAN = INPUT + 'layers = [\n  { type = "conv", filters = 4, kernel = 3, padding = "same" },\n]\n'


def one(layer):
    return f"{INPUT}layers = [{{ {layer} }}]"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("conv", "CONV").replace("same", "Same").replace("HWC", "hwc"),
        CLEAN.replace("4, ", "4, # wide\n    ").replace('"same" }', '"same",\n  }'),
        CLEAN.replace('"conv"', '"Conv2D"').replace("kernel", "kernel_size"),
        CLEAN.replace("filters = 4", 'out_channels = "${8 * 0.5}"'),
        CLEAN.replace("kernel = 3", "Kernel = [3, 3.0]"),
        INPUT + '[[layers]]\ntype = "conv"\nfilters = 4\nkernel = 3\npadding = 1',
    ],
)
def test_forms_that_mean_the_same(text, tmp_path):
    path = tmp_path / "réseau 网络.toml"
    path.write_bytes(text.encode())
    plan = convplan.plan(path)
    assert (plan.name, plan.outputs, plan.totals.params) == (
        "réseau 网络",
        {"conv1": (8, 8, 4)},
        112,
    )


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        ('type = "MaxPooling2D", pool_size = 2, strides = 3', (3, 3, 3)),
        ('type = "UpSampling2D", size = 2', (16, 16, 3)),
        ('type = "upsample", size = 2', (2, 2, 3)),
        ('type = "ConvTranspose2d", out_channels = 2, kernel_size = 2, stride = 2', (16, 16, 2)),
        ('type = "Conv2DTranspose", filters = 2, kernel_size = 2', (9, 9, 2)),
        ('type = "fc", out_features = 5', (8, 8, 5)),
        ('type = "GlobalAveragePooling2D"', (3,)),
        ('type = "Dropout", p = 0.1', (8, 8, 3)),
    ],
)
def test_the_frameworks_spellings(layer, shape):
    assert list(shapes(one(layer)).values()) == [shape]


@pytest.mark.parametrize(
    ("text", "rule", "marked", "hint"),
    [
        (one('type = "conv", filters = true, kernel = 3'), "wrong-value", "true", "whole number"),
        (one('type = "conv", filters = 2.5, kernel = 3'), "wrong-value", "2.5", "round"),
        (one('type = "conv", filters = "8", kernel = 3'), "wrong-value", '"8"', "without quotes"),
        (one('type = "conv", filters = 8, kernel_size = 0'), "wrong-value", "0", "at least 1"),
        (one('type = "conv", filters = "${22.4}", kernel = 3'), "wrong-value", '"${22.4}"', "22.4"),
        (one('type = "conv", filter = 8, kernel = 3'), "unknown-key", "filter", '"filters"'),
        (one('type = "max_pool", kernel = 2, padding = "smae"'), "wrong-value", '"smae"', '"same"'),
        (one('type = "max_pool", kernel = 2, pool_size = 2'), "conflicting-keys", "2", "twice"),
        (one('type = "conv1d", filters = 1, kernel = 1'), "rank-mismatch", '"conv1d"', "2D"),
        (one('type = "relu", when = 1'), "wrong-value", "1", "true or false"),
        (one('type = "relu", repeat = -1'), "wrong-value", "-1", "from 0"),
        (one("kernel = 3"), "missing-key", "{ kernel = 3 }", "type"),
        (one("type = relu"), "syntax", "r", "quotes"),
        (one("type = “relu”"), "syntax", "“", "straight"),
        (INPUT + 'layers = ["relu"]', "wrong-value", '"relu"', "table"),
        (CLEAN + 'dtpye = "int8"', "unknown-key", "dtpye", '"dtype"'),
        (CLEAN.replace("layers", "layer"), "unknown-key", "layer", '"layers"'),
        (CLEAN.replace(', layout = "HWC"', ""), "missing-layout", "{ shape = [8, 8, 3] }", '"HWC"'),
        (CLEAN.replace("HWC", "HCW"), "wrong-value", '"HCW"', "layout"),
        (CLEAN.replace("HWC", "NHWC"), "rank-mismatch", '"NHWC"', "3 sizes"),
        (CLEAN.replace("layers", "[limits]\nlayers"), "misplaced-key", "layers", "[limits]"),
        (CLEAN + '[limits]\nparams = "1 potato"', "wrong-value", '"1 potato"', "50k"),
        (CLEAN + "[limits]\nparam = 1", "unknown-key", "param", "params, macs"),
    ],
)
def test_one_clear_message_at_the_right_place(text, rule, marked, hint):
    found = error(text) if rule != "syntax" else syntax_error(text)
    assert found.rule == rule
    assert text.splitlines()[found.line - 1][found.column - 1 : found.end_column - 1] == marked
    assert hint in f"{found.message} {found.help}"


def syntax_error(text):
    with pytest.raises(convplan.SpecError) as raised:
        error(text)
    return raised.value.diagnostics[0]


def doubling(depth, leaf='{ type = "relu" }'):
    use = '{{ type = "b{0}" }}'
    blocks = [
        f"[blocks.b{i}]\nlayers = [{use.format(i + 1)}, {use.format(i + 1)}]" for i in range(depth)
    ]
    return "\n".join([one('type = "b0"'), *blocks, f"[blocks.b{depth}]\nlayers = [{leaf}]"])


def filters(expression):
    return one(f'type = "conv", kernel = 1, filters = "${{{expression}}}"')


REFUSED = {
    "empty": ("", "needs layers"),
    "uses itself": (one('type = "a"') + '\n[blocks.a]\nlayers = [{ type = "a" }]', "a → a"),
    "uses itself by expression": (
        one('type = "a"') + """\n[blocks.a]\nlayers = [{ type = "${'a'}" }, { type = "${'a'}" }]""",
        "a → a",
    ),
    "doubles": (doubling(40), "200,000 layers"),
    "doubles nothing": (doubling(40, '{ type = "relu", when = false }'), "200,000 layers"),
    "doubles in capitals": (doubling(40).replace("[blocks.b", "[blocks.B"), "200,000 layers"),
    "deep blocks": (doubling(70), "64 deep"),
    "repeat": (one('type = "relu", repeat = 1000000000'), "200,000 layers"),
    "computed repeat": (one('type = "relu", repeat = "${10 ** 9}"'), "200,000 layers"),
    "power": (filters("9 ** 9 ** 9"), "2^40"),
    "long expression": (filters("1 + " * 300 + "1"), "1,000 characters"),
    "deep expression": (filters("-" * 100 + "1"), "64 deep"),
    "deep value": (CLEAN + "vars = { a = " + "[" * 100 + "]" * 100 + " }", "64 deep"),
    "very deep value": ("a = " + "[" * 100_000, "64 deep"),
    "digits": ("a = " + "9" * 10_000, "digits"),
    "huge kernel": (one(f'type = "max_pool", kernel = {2**41}'), "2^40"),
    "huge hex": (one(f'type = "max_pool", kernel = 0x{"f" * 9000}'), "2^40"),
    "huge output": (one(f'type = "upsample", scale = {2**39}'), "2^40"),
    "doubling lists": (
        CLEAN
        + "[vars]\nv0 = [1]\n"
        + "".join(f'v{i + 1} = "${{[v{i}, v{i}]}}"\n' for i in range(60)),
        "too large",
    ),
    "huge file": ("#" * (16 * 2**20 + 1), "16 MiB"),
    "code": (filters("__import__('os').getpid()"), "do not allow"),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_refusals(text, message, convplan, tmp_path):
    (tmp_path / "net.toml").write_text(text, encoding="utf-8")
    result = convplan("check", "net.toml")
    assert result.exit_code == 1
    assert message in result.stdout


def test_utf16_is_named_as_the_cause(tmp_path):
    (tmp_path / "net.toml").write_text(CLEAN, encoding="utf-16")
    assert "UTF-8" in error(tmp_path / "net.toml").message


@pytest.mark.parametrize(
    "expression",
    [
        "7 // 2 + 7 % 4 * 2 ** 3 - 1 / 4",
        "1 < n <= 5 != 6",
        "1 < n < 3",
        "n if not n > 4 else -n",
        "0 or n and 7",
        "[1, [2, 3]][1][-1]",
        "min(n, 2) + max([1, n]) + round(2.5) + abs(-n) + len([n])",
        "n in [4, 5] and 'a' not in ['b']",
    ],
)
def test_expressions_mean_what_they_do_in_python(expression):
    assert evaluate(f"${{{expression}}}", {"n": 5}) == eval(expression, {"n": 5})


@pytest.mark.parametrize(
    ("x", "result"), [(1, 8), (11.2, 16), (12, 16), (17, 16), (18, 24), (44, 48)]
)
def test_divisible(x, result):
    assert divisible(x, 8) == result


TOKENS = [
    *"+-*/%()[],<>.'x10",
    "**",
    "//",
    " if ",
    " else ",
    " and ",
    " not ",
    "1e308",
    "0.5",
    "min",
]
TOKENS += ["round", "ceil", "divisible", "items", "word", "==", " in ", "${", "}", "\0", "\\", "\n"]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(TOKENS), max_size=9).map("".join) | st.text(max_size=20))
def test_any_expression_has_a_value_or_a_message(body):
    try:
        value = evaluate(f"${{{body}}}", {"x": -2, "items": [1, "a", [2]], "word": "relu"})
    except ExpressionError as failure:
        value = failure.message
    assert isinstance(value, int | float | str | list)


VALUES = st.recursive(
    st.integers() | st.booleans() | st.text(max_size=5) | st.floats(allow_nan=False),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=8,
)


def walk(value, at=()):
    yield at, value
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(item, (*at, key))


def assert_positions(text, skip=()):
    values = dict(list(walk(tomli.loads(text)))[1:])
    for wanted in (values, list(values)[-1:]):
        places = find(text, wanted)
        for at in wanted:
            spelled = text[slice(*places[at].value)]
            if not (isinstance(values[at], dict) or at in skip) or spelled.startswith("{"):
                assert tomli.loads(f"v = {spelled}")["v"] == values[at]


@settings(max_examples=300)
@given(st.lists(VALUES, min_size=1, max_size=3), st.sampled_from([", ", " , # ] }'\n", ",\n"]))
def test_positions_of_any_value(values, comma):
    assert_positions(f"a = 1 # [\nb = [{comma.join(map(toml_value, values))}]\nc = 2")


def test_positions_in_every_form_of_toml():
    text = (
        'a . "b.c" = """x\n]"" \\""""\n\'d\' = \'\'\'[\'\'\'\'\nt = 1979-05-27 07:32:00 # no\n'
        "[[l]]\nx = [\"#\", '\\']\n[l.m]\ny = {}\n[[l]]\n[[l.n]]\nz = []\n[ e . f ]\ng = -inf"
    )
    assert_positions(text, skip=[("l",), ("l", 1, "n")])


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.stem)
def test_written_specs_read_back(path):
    data = tomli.loads(path.read_text(encoding="utf-8"))
    assert tomli.loads(to_toml(data)) == data


@settings(max_examples=600)
@given(st.data())
def test_any_value_anywhere_gives_a_plan_or_findings(data):
    spec = tomli.loads(data.draw(st.sampled_from(SPECS)).read_text(encoding="utf-8"))
    *parents, key = data.draw(st.sampled_from([at for at, _ in walk(spec)][1:]))
    table = spec
    for step in parents:
        table = table[step]
    table[key] = data.draw(VALUES | st.sampled_from([0, 1, 3, "${in_channels}", "input", "same"]))
    checked = convplan.check(spec)
    assert checked.plan or not checked.ok
    for found in checked.diagnostics:
        assert not any(word in found.message for word in ("pydantic", "Input should", "NoneType"))


WORDS = [
    *":,=x[]+-.0123",
    "conv",
    "max_pool",
    "dense",
    "reshape",
    "add",
    "k",
    "p",
    "from",
    "same",
    '"',
]


@settings(max_examples=600)
@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=8).map("".join), min_size=1, max_size=2))
def test_any_calc_words_give_a_plan_or_a_message(words):
    with contextlib.suppress(convplan.SpecError, convplan.CallError):
        assert convplan.calc("8x8x3:HWC", *words).complete


def test_a_dictionary_has_findings_without_lines():
    (found,) = errors(chain("8:L conv:4"))
    assert (found.rule, found.line) == ("missing-key", None)
