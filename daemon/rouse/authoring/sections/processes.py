"""`agent` and `run`: the actions that launch a process."""

import re
from collections.abc import Callable, Sequence

from rouse.authoring.context import Context
from rouse.authoring.document import Path
from rouse.authoring.expressions.builders import constant, list_expr
from rouse.authoring.expressions.runtime import Expr, Frame
from rouse.authoring.expressions.templates import compile_pieces, compile_prompt
from rouse.authoring.models import Attempted, StepSpec
from rouse.authoring.types import ANY, show
from rouse.core import placement
from rouse.core.errors import EvaluationError
from rouse.core.jobs import LOCAL, Env, Placement, Secret
from rouse.core.values import Json
from rouse.core.workflow import Agent, Command, Value

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PASS_IN_ENV = 'Pass the value in env, as in env: {NAME: "${{ … }}"}, and write "$NAME" in the script.'

# Programs that run an argument as code, and the option that tells them to.
_INTERPRETERS = (
    (re.compile(r"(ba|da|a|z|k|mk|c|tc|fi)?sh"), re.compile(r"-[A-Za-z]*c[A-Za-z]*|--command")),
    (re.compile(r"python[0-9.]*"), re.compile(r"-[A-Za-z]*c")),
    (re.compile(r"node|perl|ruby"), re.compile(r"-[a-z]*[eE]|-p|--eval|--print")),
)
_TAKES_A_VALUE = re.compile(r"[-+][A-Za-z]*[oO]|-[WX]|--rcfile|--init-file")


def compile_agent(
    context: Context, path: Path, profile: str, prompt: str, spec: Attempted, pass_to: Sequence[str] = ()
) -> Agent:
    if context.surroundings:
        context.is_known((*path, "agent"), profile, context.surroundings.profiles, "agent profile")
    if not prompt.strip() and not context.is_damaged(*path):
        context.refuse((*path, "prompt"), "an agent needs a prompt. Say what it should do.")
    at = (*path, "prompt")
    if context.functions:
        text = context.text(at, prompt, context.names)
    else:
        text = compile_prompt(prompt, context.names, context.reporter(at), context.flows)
    return Agent(
        profile=profile,
        prompt=text.value(),
        env=_env(context, (*path, "env"), spec),
        pass_to=tuple(dict.fromkeys(pass_to)),
    )


def compile_command(context: Context, path: Path, run: str | list[Json], spec: StepSpec) -> Command:
    placed = _placement(context, (*path, "slurm"), spec)
    env, path = _env(context, (*path, "env"), spec), (*path, "run")
    if not (run.strip() if isinstance(run, str) else run and run[0] != ""):
        context.refuse(path, "it is empty. Give a script, or a program and its arguments.")
    if isinstance(run, str):
        if (at := run.find("${{")) >= 0:
            cause = "a script is not a template, since a value could run as code."
            context.refuse(path, f"{cause} {_PASS_IN_ENV}", run.count("\n", 0, at) + 1)
        arguments = [constant(word) for word in ("sh", "-ec", run)]
    else:
        arguments = [context.text((*path, index), word, context.names) for index, word in enumerate(run)]
        _refuse_templated_code(context, path, arguments)
    return Command(
        argv=list_expr([_without_nul(word) for word in arguments]).value(), env=env, placement=placed
    )


def _placement(context: Context, path: Path, spec: StepSpec) -> Placement | None:
    if spec.executor == LOCAL:
        if spec.slurm:
            context.refuse(path, "the step would run here. Add `executor: slurm`, or remove `slurm`.")
        return None
    if not (asked := spec.slurm):
        return Placement(spec.executor)

    def check(at: Path, rule: Callable[[str], str], value: str | None) -> None:
        try:
            if value and "${{" in value:
                raise ValueError("It is not a template. Write a fixed value.")
            if value is not None:
                rule(value)
        except ValueError as remedy:
            context.refuse((*path, *at), f"{show(value)} is not allowed. {remedy}")

    check(("partition",), placement.check_partition, asked.partition)
    check(("memory",), placement.check_memory, asked.memory)
    for index, option in enumerate(asked.options):
        check(("options", index), placement.check_step_option, option)
    return Placement(spec.executor, asked.model_dump(exclude_defaults=True))


def _refuse_templated_code(context: Context, path: Path, arguments: list[Expr]) -> None:
    """Finds an interpreter anywhere, since it may follow `env`, `timeout` or `docker run`."""
    program, option, armed, skip = "", None, False, False
    for index, argument in enumerate(arguments):
        word = argument.literal() if argument.constant else None
        if skip:
            skip = False
        elif word is None:
            if armed:
                cause = f"a template as the script of {program} would run a value as code."
                context.refuse((*path, index), f"{cause} {_PASS_IN_ENV}")
            option, armed = None, False
        elif option and word.startswith(("-", "+")):
            armed = armed or bool(option.fullmatch(word))
            skip = bool(_TAKES_A_VALUE.fullmatch(word))
        else:
            program, armed = word.rpartition("/")[2], False
            option = next((option for name, option in _INTERPRETERS if name.fullmatch(program)), None)


def _without_nul(value: Expr) -> Expr:
    def run(frame: Frame) -> Json:
        if "\0" in (text := value.run(frame)):
            raise EvaluationError(f"{value.text} holds a NUL character, which no process can be given.")
        return text

    return Expr(run, value.type, value.text)


def _env(context: Context, path: Path, spec: Attempted) -> Value[Env] | None:
    if not spec.env:
        return None
    variables: dict[str, list[Expr | Secret]] = {}
    for name, value in spec.env.items():
        at = (*path, name)
        if not _VARIABLE.fullmatch(name):
            context.refuse(at, f'{show(name)} can\'t name a variable. Use letters, digits and "_".')
        elif name.startswith("ROUSE_"):
            context.refuse(at, "names that start with ROUSE_ are Rouse's own. Choose another.")
        if context.functions:
            pieces = context.functions.variables[at]
        else:
            pieces = compile_pieces(context.spelled(at, value), context.names, context.reporter(at))
        variables[name] = [piece if isinstance(piece, Secret) else _without_nul(piece) for piece in pieces]
        for piece in pieces:
            if isinstance(piece, Secret):
                _check_secret(context, at, piece.secret)

    def run(frame: Frame) -> Env:
        return {
            name: [piece if isinstance(piece, Secret) else piece.run(frame) for piece in pieces]
            for name, pieces in variables.items()
        }

    return Expr(run, ANY, "env").value()


def _check_secret(context: Context, path: Path, name: str) -> None:
    around, workflow = context.surroundings, context.workflow_name
    if context.posted:
        context.refuse(
            path, "a posted plan gets no secrets. Save it in workflows_dir, and allow it the secret."
        )
    elif (
        around
        and context.is_known(path, name, around.secrets, "secret")
        and workflow not in around.secrets[name]
    ):
        context.refuse(
            path, f'"{workflow}" may not use this secret. Add it to workflows under [secrets.{name}].'
        )
