import random

import pytest
import torch

import kernellab as kl
from kernellab._model.cases import complete_case
from kernellab._model.signature import Order
from kernellab._model.task import Task


def task(signature, case, **options):
    problem = kl.Problem(torch.add, signature, **options)
    return Task.of(problem, complete_case(case, problem._parsed, {}))


def test_the_whole_grammar():
    found = task(
        """x:T[b, s, 128], cos:f32[s,d//2] in -1..1 w:T[n,cdiv(d, 3)].T ids:i64[b] in 0..v - 1
           causal:bool=False eps:float=1e-5 top:int -> out:T[b,s] lse:f32[]""",
        {"b": 2, "s": 3, "d": 10, "n": 5, "v": 8, "top": 4, "causal": "true", "dtype": "bfloat16"},
    )
    assert [str(t) for t in found.inputs] == ["bf16[2,3,128]", "f32[3,5]", "bf16[4,5]", "i64[2]"]
    assert [t.domain for t in found.inputs] == [None, (-1, 1), None, (0, 7)]
    assert [(t.name, str(t)) for t in found.outputs] == [("out", "bf16[2,3]"), ("lse", "f32[]")]
    assert found.scalars == {"causal": True, "eps": 1e-5, "top": 4}
    assert found.nbytes == 1536 + 60 + 40 + 16 + 12 + 4


def test_an_update_in_place_is_read_and_written():
    assert task("p:f32[n] g:f16[n] -> ()", {"n": 10}, mutates="p").nbytes == 40 + 20 + 40


def test_t_is_f32_unless_it_is_set():
    assert str(task("x:T[n]->T[n]", {"n": 1}).inputs[0]) == "f32[1]"


@pytest.mark.parametrize(
    ("signature", "words"),
    [
        ("a:f61[n] -> f16[n]", "column 3: Unknown type 'f61'"),
        ("a:f16[n -> f16[n]", "expected ',' or ']'"),
        ("a:f16[n]", "'->' and the outputs are missing"),
        ("f16[n] -> f16[n]", "expected an input"),
        ("a:f16 -> f16[n]", "a tensor needs its axes"),
        ("a:f16[n] a:f16[n] -> f16[n]", "names two parameters"),
        ("a:f16[n].T -> f16[n]", "two axes"),
        ("a:f16[n] in 3 -> f16[n]", "LOW..HIGH"),
        ("a:f16[n] e:int=1.5 -> f16[n]", "not of type int"),
        ("a:f16[sm] -> f16[sm]", "cannot be used"),
        ("a:f16[__import__('os')] -> f16[n]", "no function '__import__'"),
        ("a:f16[n] -> ()", "mutates"),
        ("a:i32[n] unique -> f16[n]", "column 10: 'unique' needs a domain"),
        ("a:f32[n] in 0..1 unique -> f16[n]", "for integers"),
        ("a:i32[n] in 0..n uniqe -> f16[n]", "column 18: 'uniqe' says nothing"),
        ("a:i32[n] in 0..n sorted sorted -> f16[n]", "stated twice"),
        ("a:i32[n] ends t splits t -> f16[n]", "Leave 'splits' out"),
        ("a:i32[n] splits t in 0..9 -> f16[n]", "Leave 'in' out"),
        ("a:i32[] sorted -> f16[]", "needs a tensor with an axis"),
        ("a:f4x2[n] in 0..1 -> f16[n]", "no meaning for f4x2"),
        ("a:fp4[n] -> f16[n]", "f4x2[m,k//2]"),
        ("a:f16[n] in 0..1? -> f16[n]", "right after the axes"),
        ("n:f16[n]? -> f16[n]", "an optional tensor and an axis"),
        ("a:f16[n] -> f16[n]?", "only an input"),
        ("a:f16[n] s:float=1/sqrt(m) -> f16[n]", "column 18: In the formula '1/sqrt(m)'"),
        ("a:f16[n] s:int=t t:int=s -> f16[n]", "'t' is not known"),
        ("a:f16[n] s:int? -> f16[n]", "s:int=None"),
        ("a:f16[n] s:str=a in (b,c) -> f16[n]", "not among"),
        ("a:f16[n] s:tuple=3 -> f16[n]", "not of type tuple"),
    ],
)
def test_a_mistake_is_pointed_at(signature, words):
    with pytest.raises(kl.UsageError) as error:
        kl.Problem(torch.add, signature)
    assert words in str(error.value)


@pytest.mark.parametrize(
    ("signature", "case", "words"),
    [
        ("a:i32[2,n] in 0..7 unique overall", {"n": 4}, "lacks 1 values"),
        ("a:i32[n] splits 5", {"n": 1}, "too short"),
        ("a:T[n] in 0..9 unique", {"n": 1}, "Only integers"),
        ("a:i32[n] g:int=n/2", {"n": 3}, "n/2 = 1.5, is not of type int"),
        ("a:i32[n] s:str in (x,y)", {"n": 3, "s": "z"}, "one of x, y"),
        ("a:i32[s[2]] s:tuple", {"s": "(1,2)"}, "out of range"),
    ],
)
def test_a_case_that_the_signature_rules_out_is_named(signature, case, words):
    with pytest.raises(kl.UsageError) as error:
        task(f"{signature} -> f32[]", case)
    assert words in str(error.value)


SCALARS = {
    "float=1 / sqrt(n)": 0.5,
    "float=-inf": float("-inf"),
    "int=2**3": 8,
    "int=n if n > 9 else 1": 1,
    "int=None": None,
    "bool=n > 3": True,
    "str='gelu-tanh'": "gelu-tanh",
    "str in (sum, 'mean')": "sum",
    "tuple=(1, 2.5)": (1, 2.5),
    "tuple=(3,)": (3,),
}
STATEMENTS = {
    "": (None, None, Order()),
    "?": (None, None, Order()),
    " sorted": (None, None, Order(sorted=True)),
    " splits 2 * n": ((0, 9), None, Order(sorted=True, splits=True)),
    "? in 0..n unique": ((0, 4), None, Order("rows")),
    " in -1..n if n else 1 or -n sorted": ((-1, 4), -4, Order(sorted=True)),
    " in 0..(n + 1) sorted unique overall or -1": ((0, 5), -1, Order("overall", sorted=True)),
}


def test_parameters_mean_the_same_beside_any_others():
    rng = random.Random(0)
    for _ in range(300):
        names = rng.sample(["a", "unique", "sorted", "splits", "overall", "inner", "order"], 6)
        scalars = {name: rng.choice([*SCALARS]) for name in names[:3]}
        tensors = {name: rng.choice([*STATEMENTS]) for name in names[3:]}
        parts = [f"{name}:{text}" for name, text in scalars.items()]
        parts += [f"{name}:i32[n]{text}" for name, text in tensors.items()]
        rng.shuffle(parts)
        text = rng.choice([" ", ", ", ",", "\n  "]).join(parts) + rng.choice([" -> ", "->"])
        found = task(text + "f32[]", {"n": 4})
        assert found.scalars == {name: SCALARS[text] for name, text in scalars.items()}
        stated = {t.name: (t.domain, t.sentinel, t.order) for t in found.inputs}
        assert stated == {name: STATEMENTS[text] for name, text in tensors.items()}


@pytest.mark.parametrize(
    "whole",
    [
        "x:T[m,d//2].T in 0..2 e:float=1 -> o:f32[m] f16[]",
        "i:u32[m]? in 0..d unique or 9 s:i32[m+1] splits d -> c64[m]",
        "t:tuple=(1,2) w:str in (a,b) e:float=1/d x:f4x2[t[0],m,d] -> f16[]",
    ],
)
def test_damaged_signatures_are_read_or_refused_cleanly(whole):
    rng, refused = random.Random(0), 0
    for _ in range(2000):
        letters = list(whole)
        for _ in range(rng.randint(1, 3)):
            letters[rng.randrange(len(letters))] = rng.choice(["", *"[](),:.=->? T0x\\*'\0é"])
        try:
            task("".join(letters), {"m": 3, "d": 4})
        except kl.UsageError:
            refused += 1
    assert 1000 < refused < 2000
