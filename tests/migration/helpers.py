import base64
import json


def entry(name, **properties):
    """A `note` task, as a stock list holds it."""
    body = json.dumps([[name], {}, {}]).encode()
    message = {
        "body": base64.b64encode(body).decode(),
        "content-encoding": "utf-8",
        "content-type": "application/json",
        "headers": {"lang": "py", "task": "note", "id": f"id-{name}", "ignore_result": True},
        "properties": {
            "delivery_info": {"exchange": "", "routing_key": "celery"},
            "priority": 0,
            "body_encoding": "base64",
            "delivery_tag": f"tag-{name}",
            **properties,
        },
    }
    return json.dumps(message)


def take(project, queue="celery"):
    """Take the ready messages off a queue, on either kind of broker."""
    messages = []
    with project.app.connection_for_write() as connection:
        while message := connection.default_channel.basic_get(queue, no_ack=True):
            message.accept = {message.content_type}
            messages.append(message)
    return messages


def take_names(project, queue="celery"):
    return [message.decode()[0][0] for message in take(project, queue)]


def essence(message):
    """All that a task can see of a message."""
    own = ("body_encoding", "delivery_tag", "delivery_info", "watermarks_id")
    properties = {name: value for name, value in message.properties.items() if name not in own}
    route = message.delivery_info["exchange"], message.delivery_info["routing_key"]
    return message.decode(), message.content_type, message.headers, properties, route
