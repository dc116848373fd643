"""A kernel's source as a Python function whose statements mean what they mean to the compiler."""

import ast
import functools
import inspect
from types import CellType, CodeType, FunctionType
from typing import Any

from kernellab._files.tracebacks import KERNEL_MARK
from kernellab._frontends.triton.emulation import operators


@functools.cache
def rewritten(fn: FunctionType) -> FunctionType:
    """It keeps the file, the lines, the globals and the closure of `fn`."""
    lines, first_line = inspect.getsourcelines(fn)
    source = "".join(lines)
    is_indented = source[0].isspace()  # Taking the indent off would fail on a long string.
    tree = ast.parse("if True:\n" * is_indented + source)
    ast.increment_lineno(tree, first_line - 1 - is_indented)
    definition = next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    definition.body = [ast.Expr(_mark()), *map(_Rewriter().visit, definition.body)]
    definition.decorator_list, definition.args.defaults = [], []

    original = inspect.unwrap(fn)
    cells = dict(zip(original.__code__.co_freevars, original.__closure__ or (), strict=True))
    cells[KERNEL_MARK] = CellType(operators)
    module: Any = ast.parse(f"def enclosing({', '.join(cells)}): pass")
    module.body[0].body = [definition]
    # The kernel's own name must stay the global that it is.
    definition.name = "kernel of " + fn.__name__
    code = compile(ast.fix_missing_locations(module), original.__code__.co_filename, "exec")
    code = _inner(_inner(code, "enclosing"), definition.name).replace(co_name=fn.__name__)
    closure = tuple(cells[name] for name in code.co_freevars)
    result = FunctionType(code, original.__globals__, fn.__name__, original.__defaults__, closure)
    result.__annotations__ = fn.__annotations__
    return result


def _inner(code: CodeType, name: str) -> CodeType:
    return next(c for c in code.co_consts if isinstance(c, CodeType) and c.co_name == name)


def _mark() -> ast.Name:
    return ast.Name(KERNEL_MARK, ast.Load())


def _call(operator: Any, at: ast.AST, *arguments: ast.expr) -> ast.Call:
    callee = ast.Attribute(_mark(), operator.__name__, ast.Load())
    return ast.copy_location(ast.Call(callee, list(arguments), []), at)


def _later(value: ast.expr) -> ast.Lambda:
    return ast.copy_location(
        ast.Lambda(ast.arguments([], [], None, [], [], None, []), value), value
    )


def _operand(value: ast.expr) -> ast.expr:
    """A constexpr on the left of an operator would take the result for a constexpr too."""
    return value if isinstance(value, ast.Constant) else _call(operators.operand, value, value)


class _Rewriter(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.For) and isinstance(call := node.iter, ast.Call):
            node.iter = _call(operators.loop, call, call.func, *call.args)
            node.iter.keywords = call.keywords
        self.generic_visit(node)
        match node:
            case ast.Assign(targets=[target, *_]):
                is_unpacked = ast.Constant(isinstance(target, ast.Tuple | ast.List))
                node.value = _call(operators.assigned, node, node.value, is_unpacked)
            case ast.AnnAssign(value=ast.expr() as value):
                node.value = _call(operators.annotated, node, value, node.annotation)
            case ast.AugAssign(target=ast.Name(id=name) as target):
                left = _operand(ast.copy_location(ast.Name(name, ast.Load()), node))
                result = ast.copy_location(ast.BinOp(left, node.op, _operand(node.value)), node)
                assignment = ast.Assign([target], _call(operators.assigned, node, result))
                return ast.copy_location(assignment, node)
            case ast.If() | ast.While():
                node.test = _call(operators.truth, node.test, node.test)
            case ast.IfExp():
                branches = _later(node.body), _later(node.orelse)
                return _call(operators.conditional, node, node.test, *branches)
            case ast.BoolOp():
                is_or = ast.Constant(isinstance(node.op, ast.Or))
                return _call(operators.logical, node, is_or, *map(_later, node.values))
            case ast.UnaryOp(op=ast.Not()):
                return _call(operators.negated, node, node.operand)
            case ast.BinOp():
                node.left, node.right = _operand(node.left), _operand(node.right)
            case ast.Compare():
                node.left, node.comparators = (
                    _operand(node.left),
                    [*map(_operand, node.comparators)],
                )
            case ast.Attribute(ctx=ast.Load()):
                return _call(operators.attribute, node, node.value, ast.Constant(node.attr))
            case ast.Call():
                node.func = _call(operators.function, node.func, node.func)
        return node
