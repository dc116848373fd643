import random

import pytest
import torch

import kernellab as kl
from kernellab._model.cases import complete_case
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
    ],
)
def test_a_mistake_is_pointed_at(signature, words):
    with pytest.raises(kl.UsageError) as error:
        kl.Problem(torch.add, signature)
    assert words in str(error.value)


def test_damaged_signatures_are_read_or_refused_cleanly():
    rng, whole = random.Random(0), "x:T[m,d//2].T in 0..2 e:float=1 -> o:f32[m] f16[]"
    refused = 0
    for _ in range(2000):
        letters = list(whole)
        for _ in range(rng.randint(1, 3)):
            letters[rng.randrange(len(letters))] = rng.choice(["", *"[](),:.=-> T0x\\*'\0é"])
        try:
            task("".join(letters), {"m": 3, "d": 4})
        except kl.UsageError:
            refused += 1
    assert 1000 < refused < 2000
