from kombu import Queue


def bury(project, *signatures):
    """Make dead letters with no worker. Returns their tasks' ids."""
    ids = []
    with project.app.connection() as connection:
        for signature in signatures:
            ids.append(signature.apply_async(control=True).id)
            Queue(signature.options.get("queue", "celery"))(connection).get().reject()
    return ids
