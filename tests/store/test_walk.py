import pytest


@pytest.mark.parametrize("tied", [1, 7, 450])
@pytest.mark.parametrize("every", [1, 3, 100, 1000])
def test_each_id_comes_once_though_those_seen_are_removed(connect, client, tied, every):
    scores = {f"{number:04}": number // tied for number in range(450)}
    client.zadd("index", scores)
    client.hset("values", mapping=scores)
    seen = []

    for id, score, _ in connect().transport.link.store.session.walk(b"index", b"values"):
        seen.append((id, score))
        if len(seen) % every == 0:
            client.zrem("index", id)

    assert seen == list(scores.items())
