"""The tolerance grows with the length of a product's sums, and with nothing that only looks so."""

import pytest

import kernellab as kl
from kernellab._check.roundings import relative_error
from kernellab._model.cases import complete_case
from kernellab._model.task import Task

SIZES = {"m": 3, "n": 5, "k": 256, "h": 7}


def task_of(signature, sizes, flops=None):
    problem = kl.Problem(lambda *tensors: None, signature, flops=flops)
    sizes = {name: sizes[name] for name in problem._parsed.axes}
    return Task.of(problem, complete_case(sizes, problem._parsed, {}))


@pytest.mark.parametrize(
    ("signature", "length"),
    [
        ("a:f16[m,k] b:f16[k,n] -> f16[m,n]", 256),
        ("a:f16[m,k,h] b:f16[k,h,n] -> f16[m,n]", 256 * 7),
        ("a:f16[m,k] b:f16[m,k] -> f16[m,k]", 1),
        ("x:f16[m,k] up:f16[k,h] gate:f16[k,h] down:f16[h,n] -> f16[m,n]", 256 + 7),
        ("a:f16[m,k] b:f16[k,n] s:f32[m,k//128] t:f32[k//128,n] -> f16[m,n]", 256 + 2),
        ("a:f16[3,256] b:f16[256,5] c:f16[3,5] -> f16[3,5]", 256),
        ("a:f16[2,3,256] b:f16[2,256,5] -> f16[2,3,5]", 256),
        ("a:f16[256,256] b:f16[256,5] c:f16[256,5] -> f16[256,5]", 256),
        ("a:f16[64,64,64] b:f16[64,64,64] -> f16[64,64,64]", 64),
        ("a:f16[3,5,256] b:f16[3,5,256] w:f16[256] -> f16[3,5,256]", 1),
        ("a:f16[m,4096] w:f16[4096] -> f16[m,4096]", 1),
    ],
)
def test_the_length_of_the_sums(signature, length):
    assert task_of(signature, SIZES).contracted_length == length


@pytest.mark.parametrize(
    ("signature", "flops", "length"),
    [
        ("a:f16[k,k] b:f16[k,k] -> f16[k,k]", "2*k*k*k", 256),
        ("a:f16[k,k] b:f16[k,k] -> f16[k,k]", "9*k*k", 1),
        ("a:f16[k,k] b:f16[k,k] -> f16[k,k]", None, 1),
        ("a:f16[h,k,k] b:f16[h,k,n] -> f16[h,k,n]", "2*h*k*k*n", 256),
        ("a:f16[k,k] x:f16[k] -> f16[k]", "2*k*k", 256),
    ],
)
def test_the_flops_tell_whether_squares_are_multiplied(signature, flops, length):
    assert task_of(signature, SIZES, flops).contracted_length == length


@pytest.mark.parametrize(("dtype", "flops"), [("f16", None), ("f8e4m3", "2*n*n*n")])
def test_a_product_is_allowed_the_same_whether_or_not_its_axes_are_named_apart(dtype, flops):
    sizes = dict.fromkeys("mnk", 16384)
    square = task_of(f"a:{dtype}[n,n] b:{dtype}[n,n] -> f32[n,n]", sizes, flops)
    apart = task_of(f"a:{dtype}[m,k] b:{dtype}[k,n] -> f32[m,n]", sizes)
    assert len({relative_error(task, task.outputs[0], None) for task in (square, apart)}) == 1


@pytest.mark.parametrize(("dtype", "most"), [("f16", 0.015), ("f8e4m3", 0.135)])
def test_a_loss_over_a_large_tensor_is_still_judged(dtype, most):
    task = task_of(f"a:{dtype}[m,n] b:{dtype}[m,n] -> f16[]", {"m": 16384, "n": 16384})
    assert relative_error(task, task.outputs[0], None) < most


def test_sizes_that_are_written_as_numbers_do_not_hide_a_bias(device):
    def product(a, b, c, factor=1.0):
        return (factor * (a.float() @ b.float() + c)).half()

    problem = kl.Problem(product, "a:f16[96,256] b:f16[256,128] c:f16[96,128] -> f16[96,128]")
    impls = {"right": lambda a, b, c: a @ b + c, "wrong": lambda a, b, c: product(a, b, c, 1.025)}
    result = kl.check(problem, impls, device=device)
    assert [run.verdict for run in result.runs] == [*impls], result
