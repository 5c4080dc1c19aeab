from tests.recall.test_search import past


def test_searching_runs(crew, api):
    for name in ("a", "b"):
        past(crew.home, name, "The <b>pelican</b> is back")
    [first] = api.get("/api/runs/search", params={"q": "pelican", "since": "1d", "limit": 1}).json()
    assert (first["id"], first["status"], first["snippet"]) == ("b", "succeeded", "The <b>pelican</b> is back")
    assert [run["id"] for run in api.get("/api/runs/search?q=pelican&before=b").json()] == ["a"]
    assert api.get("/api/runs/search?q=pelican&until=2027-02-30").is_client_error
