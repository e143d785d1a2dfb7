import pytest

from vakra_engine.data.records import Call
from vakra_engine.forge.drafts import Draft, DraftCall, DraftTurn, check_wording
from vakra_engine.forge.rejection import Rejected


def draft(question, *answers, earlier=()):
    calls = tuple(DraftCall(Call("get_plant_height_by_bed", {}), [[answer]]) for answer in answers)
    return Draft(3, (*earlier, DraftTurn(question, calls[-1].rows, calls)))


@pytest.mark.parametrize(
    ("unfit", "reason"),
    [
        (draft("Which plant is next to DILL?", "Dill"), "given_away"),
        (draft("How many weigh 12,000?", 12000.0), "given_away"),
        (
            draft("What is it called?", "Dill", earlier=[DraftTurn("Which is tallest?", [["Dill"]])]),
            "given_away",
        ),
        (draft("How tall is the top plant in North?", "North", 75), "skippable_hop"),
        (draft("What is the plant height for the bed?", 75), "echoes_tool"),
    ],
)
def test_questions_that_say_too_much_are_rejected(unfit, reason):
    with pytest.raises(Rejected, match=reason):
        check_wording(unfit)
