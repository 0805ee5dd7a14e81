"""Upstream tests that cannot pass on `watermarks://`, as "class::test": reason."""

EXCLUDED: dict[str, str] = {
    "test_RedisBasicFunctionality::test_failed_connection__ConnectionError": (
        "it expects redis-py's exception, and this transport raises StoreUnavailable"
    ),
    "test_chain::test_chord_header_id_duplicated_on_rabbitmq_msg_duplication": (
        "it fails on stock Redis too, where it excuses itself by the URL's scheme"
    ),
}
