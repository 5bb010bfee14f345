"""Advice for what a model's code raises, and for the calls that PyTorch refuses."""

import ast
import re

from convplan.diagnostics import Diagnostic, Related
from convplan.graph.code import CallStack, MixedDtypes, Raised, is_users_file
from convplan.graph.steps import EarlyEnd, StepFault
from convplan.lint.code import checkpoints
from convplan.lint.code.attention import heads_that_divide, mask_on_other_axes
from convplan.lint.code.inputs import size_that_works
from convplan.lint.code.keras_causes import keras_cause
from convplan.lint.code.model import Explanation, Fault, Suggestion, with_suggestions
from convplan.lint.code.sources import Snippet, Sources
from convplan.lint.code.views import strided_view
from convplan.lint.code.wording import opened, rewritten, set_keys
from convplan.spelling import could_be_slip, is_slip
from convplan.text import dims, nearest

_COLOURS = re.compile(r"\x1b\[\d+m")
_LONGEST_MESSAGE = 400
_NAME_THE_MODEL = "name a class or function that builds the model, as in file.py:NAME, with --arg"
_WHOLE_SIZES = "a size must be a whole number: divide with // in place of /"
_ADVICE = {
    r"No such file or directory": f"provide the file, or {_NAME_THE_MODEL}",
    r"before Module.__init__|no attribute '_(modules|parameters|\w+_hooks)'": (
        "call super().__init__() first in __init__"
    ),
    r"Module \[ModuleList\] is missing": (
        "a ModuleList can't be called: loop over it, or use nn.Sequential"
    ),
    r"is missing the required \"forward\"": (
        "define forward(self, x) in the class; check its spelling and its indentation"
    ),
    r"'(list|dict)' object is not callable": (
        "a list of layers can't be called: use nn.Sequential(*layers)"
    ),
    r"'tuple' object is not callable|tuple is not a Module": (
        "a comma at the end of an assignment makes a tuple of the layer; remove it"
    ),
    r"list is not a Module subclass": "unpack the list: nn.Sequential(*layers)",
    r"torch\.nn\.modules\.\S+ is not a Module subclass": (
        "a class stands where a layer should: add (), as in nn.ReLU()"
    ),
    r"is not a Module subclass": "a Sequential takes modules, such as nn.ReLU(), and no functions",
    # As PyTorch 2.9 words it. It stands in front of the next entry, which matches it too.
    r"empty\(\) received an invalid combination of arguments - got \(tuple": _WHOLE_SIZES,
    r"not tuple|'tuple' object has no attribute|tuple indices must|got \(tuple": (
        "a tuple stands where a tensor should; recurrent and attention layers return one, "
        "so write out, _ = self.layer(x)"
    ),
    r"not NoneType|'NoneType' object|got \(NoneType": (
        "None stands where a tensor should; see whether a forward lacks its return"
    ),
    r"(not |got \(|')(ReLU|Flatten|Dropout|Softmax|Sigmoid|Tanh|MaxPool\dd)\b": (
        "a layer is made where it should be called: make it in __init__, or use the function, "
        "as in F.relu(x)"
    ),
    r"values to unpack": (
        "the names on the left are not as many as the values on the right; "
        "an LSTM gives out, (h, c), a GRU out, h, and x.shape a size for each axis"
    ),
    r"torch\S*' has no attribute '[Ss]wish'": "PyTorch calls it silu: write F.silu or nn.SiLU",
    r"name 'F' is not defined": "import torch.nn.functional as F",
    r"name 'nn' is not defined": "from torch import nn",
    r"name 'torch' is not defined": "import torch",
    r"forward\(\) missing \d+ required": (
        "pass each tensor that this forward takes; name a model's inputs as --input x=… --input y=…"
    ),
    r"forward\(\) takes \d+ positional": "give forward self, and then one parameter an input",
    r"divisible by groups|divisible by num_groups": "choose groups that divide both channel counts",
    r"divisible by num_heads": "choose a number of heads that divides the width",
    r"padding='same' is not supported": "give the padding in numbers: kernel_size // 2",
    r"(not|of type) float|type must be tuple of ints|'float' object cannot be": _WHOLE_SIZES,
    r"^2$": "give the script its own arguments at the end of the command, after --",
    r"(input|target)_lengths": (
        "CTC takes the steps first, as steps × samples × classes: pass scores.transpose(0, 1), "
        "and no length that is beyond the steps"
    ),
    r"idx < num_embeddings|index out of range in self|not in the valid range": (
        "an id lies beyond the table: give it a row for each id, padding included"
    ),
    r"leaf Variable that requires grad": "change weights under torch.no_grad()",
    r"empty parameter list": (
        "the optimiser gets no weights: they are all frozen, or sit in a plain list, "
        "or parameters() has been used up"
    ),
    r"output size would be (zero or )?negative|Negative dimension": (
        'the map has shrunk below the kernel: use padding="same", fewer pools or a larger input'
    ),
    r"total size of the tensor must be unchanged": (
        "make the Reshape's sizes multiply to the number of values that the layer before it gives"
    ),
    r"expected min_ndim=4, found ndim=3": "give the input a channel axis: Input((28, 28, 1))",
    r"expected ndim=3, found ndim=2": (
        "it needs a sequence: give the recurrent layer before it return_sequences=True, "
        "or the input a shape of (steps, features)"
    ),
    r"expected ndim=\d, found ndim=": (
        "Input(shape) leaves out the batch axis; a Reshape gives a map the axes of a sequence"
    ),
    r"^'(?!Tensor|Traced)[A-Z]\w*' object has no attr": "assign it to self in __init__",
    r"unexpected keyword argument": "leave that argument out, or use a class that takes it",
}
"""By what the exception says. The first that matches is given."""
_KEYWORDS = (
    "in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups", "bias",
    "in_features", "out_features", "num_features", "input_size", "hidden_size", "num_layers",
    "batch_first", "bidirectional", "dropout", "inplace", "output_padding", "scale_factor", "dim",
)  # fmt: skip


def _summary(raised: Raised) -> str:
    """Keras puts the cause on the lines after the first, and the call's arguments after that."""
    text = _COLOURS.sub("", raised.text).partition("Arguments received by")[0]
    text = text.replace("'Traced'", "'Tensor'").partition(", but expected one of")[0]
    return f"{raised.kind}: {' '.join(text.split())[:_LONGEST_MESSAGE]}".rstrip(": ")


def _unlike_branches(text: str) -> list[Suggestion]:
    """For a Keras merge, which says only the shapes."""
    shapes = re.findall(r"\((?:None, )?(\d+(?:, \d+)+)\)", text)
    if len(shapes) < 2 or not re.search("`Concatenate` layer requires|incompatible shapes", text):
        return []
    small, big = sorted(tuple(map(int, shape.split(", "))) for shape in shapes[:2])
    if small[:-1] == big[:-1]:
        return [Suggestion("the channels differ: pass the shortcut through a 1×1 convolution")]
    if (factor := round(big[0] / small[0])) > 1:
        words = f"a stride is missing: give the {dims(big)} branch strides={factor}"
        return [Suggestion(words), Suggestion(f"upsample the other by {factor}")]
    return [Suggestion('use padding="same", and an input size that the strides divide')]


def _known_advice(text: str) -> list[Suggestion]:
    if suggestions := _unlike_branches(text):
        return suggestions
    return [Suggestion(words) for said, words in _ADVICE.items() if re.search(said, text)][:1]


def _misspelt(raised: Raised, snippet: Snippet | None) -> list[Suggestion]:
    if keyword := re.search(r"unexpected keyword argument '(\w+)'", raised.text):
        typed = keyword[1]
        meant = [k for k in _KEYWORDS if could_be_slip(typed, k) or k.startswith(f"{typed}_")]
        return [_renamed_keyword(snippet, typed, k) for k in meant if k != typed][:1]
    if not raised.matches or raised.name.startswith("_"):
        return []
    match = raised.matches[0]
    if snippet is None or not _ends_in_name(snippet, raised.name):
        return [Suggestion(f"write {match}")]
    end = snippet.after(match)
    edit = end._replace(column=end.column - len(raised.name))
    # It is never safe, since the name may be that of something which is yet to be made.
    return [rewritten(snippet, [edit])]


def _ends_in_name(snippet: Snippet, name: str) -> bool:
    return isinstance(snippet.node, ast.Attribute | ast.Name) and snippet.text.endswith(name)


def _renamed_keyword(call: Snippet | None, old: str, new: str) -> Suggestion:
    edits = []
    if call and isinstance(call.node, ast.Call):
        for keyword in call.node.keywords:
            if keyword.arg == old:
                line = keyword.lineno
                column = call.file.column(line, keyword.col_offset)
                edits.append(
                    call.replaced(new)._replace(
                        line=line, column=column, end_line=line, end_column=column + len(old)
                    )
                )
    return Suggestion(f"write {new}", edits, safe=is_slip(old, new, is_key=True))


def build_error(doing: str, raised: Raised, stack: CallStack, sources: Sources) -> Diagnostic:
    """The finding for an exception in code that lies outside a model's `forward`."""
    if raised.misfit and (words := checkpoints.worded(raised.misfit)):
        return _at(Diagnostic("checkpoint-mismatch", words[0], help=words[1]), stack, sources)
    failing = sources.innermost(stack)
    suggestions = (
        _misspelt(raised, failing) or heads_that_divide(raised) or _known_advice(raised.text)
    )
    cause = (failing and keras_cause(raised.text, failing)) or Explanation(suggestions)
    found = Diagnostic(
        rule="model-error",
        message=f"{doing} raises {_summary(raised)}",
        notes=tuple(cause.notes),
        related=tuple(cause.related),
    )
    return _at(with_suggestions(found, cause.suggestions), stack, sources)


def _at(found: Diagnostic, stack: CallStack, sources: Sources) -> Diagnostic:
    callers = tuple(sources.at(place).related("called") for place in stack.users[1:3])
    return sources.placed(found._replace(related=(*found.related, *callers)), stack)


def step_error(fault: StepFault, sources: Sources) -> Diagnostic:
    """The finding for what has ended a script's run."""
    if fault.raised is None:
        return _at(Diagnostic(fault.rule, fault.message, help=fault.help), fault.stack, sources)
    found = build_error(fault.message, fault.raised, fault.stack, sources)
    return found._replace(rule=fault.rule, help=found.help or fault.help)


def step_not_reached(end: EarlyEnd, sources: Sources) -> Diagnostic:
    message = f"the training step is not checked, since the script {end.doing}"
    help = "provide what the script needs, or check the model alone with --input"
    return sources.placed(Diagnostic("partly-run", message, (), help, "warning"), end.stack)


def partly_run(doing: str, stack: CallStack, line: int, file: str, sources: Sources) -> Diagnostic:
    """The warning for a stop, without which this line of this file might give another model."""
    found = Diagnostic(
        rule="partly-run",
        message=f"this may not be the model that the script builds, since the script {doing}",
        help=_NAME_THE_MODEL,
        severity="warning",
        related=(Related("the model may depend on the code", sources.file(file).path, line, 1),),
        path=sources.named,
    )
    return sources.at(stack.places[0]).holding(found) if stack.places else found


def raised_error(fault: Fault) -> Explanation | None:
    """For an exception in `forward`, or a call that PyTorch refuses."""
    if fault.found.rule != "model-error":
        return None
    written, raised = fault.written, fault.written.origin.raised
    explanation = (
        _one_value(fault)
        or _hidden_state(fault)
        or mask_on_other_axes(fault)
        or strided_view(fault)
        or _dtypes(fault)
        or _misspelt_forward(fault)
        or Explanation(_from_its_text(fault), written.called)
    )
    if raised and not explanation.message:
        return explanation._replace(message=f"{written.label} raises {_summary(raised)}")
    return explanation


def _from_its_text(fault: Fault) -> list[Suggestion]:
    """The advice that the words of an exception call for."""
    written, raised = fault.written, fault.written.origin.raised
    if raised and (suggestions := _misspelt(raised, written.called)):
        return suggestions
    return (
        _known_advice(fault.text)
        or _axis_out_of_range(fault)
        or _other_size(fault)
        or fault.own_help
    )


def _other_size(fault: Fault) -> list[Suggestion]:
    if not re.search(r"height|width|size", fault.text):
        return []
    suggestions = size_that_works(fault.model, fault.text)
    if suggestions and (made := fault.written.made) and made.callee == "create_model":
        side = fault.model.inputs[0][-1]
        suggestions.append(Suggestion(f"pass img_size={side} to create_model"))
    return suggestions


def _misspelt_forward(fault: Fault) -> Explanation | None:
    part = fault.written.origin.part
    if "is missing the required" not in fault.text or part is None or part.constructor is None:
        return None
    if not is_users_file(part.constructor.file):
        return None
    init = fault.model.sources.at(part.constructor)
    for owner in ast.walk(init.file.tree):
        if isinstance(owner, ast.ClassDef) and owner.name == part.class_name:
            lines = {f.name: f.lineno for f in ast.walk(owner) if isinstance(f, ast.FunctionDef)}
            name = nearest("forward", lines)
            line = lines[name] if name else owner.lineno
            snippet = init.file.at(part.constructor._replace(line=line, end_line=line))
            if name is None:
                return Explanation([Suggestion("define forward(self, x) in this class")], snippet)
            if name == "forward":
                return Explanation([Suggestion("indent forward as far as __init__")], snippet)
            edits = [snippet.replaced(snippet.text.replace(name, "forward", 1))]
            return Explanation([Suggestion(f"rename {name} to forward", edits)], snippet)
    return None


def _one_value(fault: Fault) -> Explanation | None:
    if "Expected more than 1 value per channel" not in fault.text:
        return None
    message = f"{fault.written.label} can't train on one value for each channel"
    if fault.x:
        message += f" ({fault.x})"
    suggestions = [
        Suggestion("train on batches of 2 or more (drop_last=True spares you a last batch of 1)"),
        Suggestion("call model.eval() to predict"),
    ]
    return Explanation(suggestions, message=message)


def _hidden_state(fault: Fault) -> Explanation | None:
    match = re.search(r"Expected hidden\S* size \((.*?)\), got [\[(](.*?)[\])]", fault.text)
    if match is None:
        return None
    wanted, given = (tuple(map(int, re.findall(r"\d+", part))) for part in match.groups())
    raised, x = fault.written.origin.raised, fault.x
    if raised and raised.has_steps_first and x and given == (wanted[0], x.dims[0], wanted[2]):
        suggestion = set_keys(fault.written, {"batch_first": "True"})
        return Explanation([opened("it takes the first axis for the steps: ", suggestion)])
    words = (
        f"make the first state {dims(wanted)}: layers × directions, then x's batch size, then units"
    )
    return Explanation(
        [Suggestion(words), Suggestion("pass none, for zeros")], fault.written.called
    )


def _dtypes(fault: Fault) -> Explanation | None:
    mixed = fault.found.facts
    if not isinstance(mixed, MixedDtypes):
        return None
    odd = mixed.second if mixed.first == fault.model.graph.dtype else mixed.first
    method = {"float32": ".float()", "float16": ".half()", "float64": ".double()"}
    words = f"convert the {odd} tensor with {method.get(fault.model.graph.dtype, '.to(dtype)')}"
    if odd == "float64":
        words += "; NumPy's arrays are float64 unless told otherwise"
    related = []
    for node in fault.model.trace.graph.nodes:
        if node.output.dtype == odd and node.shape and (call := fault.model.written(node).called):
            related.append(call.related(f"the first {odd} tensor is computed"))
            break
    return Explanation([Suggestion(words)], fault.written.called, related=related)


def _axis_out_of_range(fault: Fault) -> list[Suggestion]:
    if fault.x is None or not re.search("dim|imension out of range", fault.text):
        return []
    rank = len(fault.x.dims)
    return [Suggestion(f"it gets {fault.x}, whose dims count from 0 to {rank - 1}; -1 is the last")]
