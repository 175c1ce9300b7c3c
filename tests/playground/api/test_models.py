"""A request goes to the model that it names."""

import json

from playground.data_folder import DataFolder
from tests.playground.api.steered import steered_worker
from tests.playground.api.ways import post, said
from tests.playground.stack import text_of, wait_for

CHAT = {"type": "chat", "messages": said("Who are you?")}


def listed(server):
    return [model["id"] for model in server.get("/v1/models").json()["data"]]


def test_each_front_reaches_either_of_two_models(steered, model):
    def over_http(name):
        body = {"messages": CHAT["messages"], "model": name, "stream": True}
        first = json.loads(post(steered, "/v1/chat/completions", body)[1].split()[1])
        return first["model"], first["choices"][0]["delta"]["content"]

    redis_url = DataFolder(steered.data).redis_url
    with steered_worker(steered.data.parent, redis_url, "twin") as twin, steered.client() as client:
        model.says("S")
        twin.says("T")
        wait_for(lambda: listed(steered) == ["steered", "twin"], "both models")
        for _ in range(5):
            answers = [over_http(name) for name in ("twin", "steered", "gpt-4")]
            assert answers == [("twin", "T"), ("steered", "S"), ("steered", "S")]
            assert [text_of(client.ask(CHAT, model=name)) for name in ("twin", "steered")] == [
                *"TS"
            ]
        [error] = client.ask(CHAT, model="gpt-4")
        assert (error["code"], "steered, twin" in error["message"]) == ("no_such_model", True)
    wait_for(lambda: listed(steered) == ["steered"], "the twin to go")
