from hypothesis import given
from hypothesis import strategies as st

from constrained_gp.data.encoding import Variable
from constrained_gp.data.formula import parse
from constrained_gp.models.shapes import SHAPES


@given(
    st.text(st.characters(exclude_characters="`"), min_size=1, max_size=8).filter(lambda name: name != "y")
)
def test_any_name_works_in_backticks(name):
    assert parse(f"y ~ convex(log(`{name}`))", ["y", name], SHAPES).shaped[0].variable == Variable(
        name, "log"
    )


def test_shapes_nest_and_take_options():
    (term,) = parse(
        "np.log(y) ~ increasing(concave(Q('a b')), prior='global_local', domain=(-1, 2))",
        ["y", "a b"],
        SHAPES,
    ).shaped
    assert term[:3] == (
        Variable("a b"),
        ("increasing", "concave"),
        {"prior": "global_local", "domain": (-1, 2)},
    )
