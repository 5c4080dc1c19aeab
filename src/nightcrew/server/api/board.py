from typing import Annotated

from nightcrew.board import cards
from nightcrew.server.api.common import RUN_FIELDS, Here, Json, Options, fields_of, filled, routes, workspace
from nightcrew.server.errors import named_in_body

router = routes("board", "/api/board")
_FIELDS = fields_of(cards.Fields, cards.Fields.model_fields) | RUN_FIELDS
NewCard = Annotated[Json, Options("NewCard", _FIELDS, ["title"])]
CardChanges = Annotated[Json, Options("CardChanges", _FIELDS)]


@router.get("")
@router.get("/board", include_in_schema=False)  # hal0's path
def show_board(home: Here) -> Json:
    return {"lanes": cards.lanes(home)}


@router.post("", status_code=201, include_in_schema=False)
@router.post("/tasks", status_code=201)
def add_card(home: Here, options: NewCard) -> Json:
    with named_in_body():
        return cards.describe(home, cards.add(home, cwd=workspace(home), **filled(options)))


@router.get("/tasks/{id}")
def show_card(home: Here, id: str) -> Json:
    return cards.describe(home, cards.find(home, id))


@router.patch("/tasks/{id}")
def change_card(home: Here, id: str, options: CardChanges) -> Json:
    """`lane` moves it. Moving a card away from its run cancels that run."""
    blanks = {"body": "", "priority": 0, "depends_on": []}
    changes = {name: blanks.get(name) if value is None else value for name, value in options.items()}
    cards.find(home, id)
    with named_in_body():
        return cards.describe(home, cards.update(home, id, **changes))
