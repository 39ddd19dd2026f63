"""Remote members: functions, such as calls to a paid service, that may be slow or fail.

- ``function``: ``Remote``, the user's function and its settings.
- ``member``: ``RemoteMember``, and the requests for evidence and for predictions.
- ``on_demand``: the outputs of a ``Selector`` whose members are functions.
- ``scheduler``: batching, concurrency, timeouts, and retries with backoff.
- ``invocation``: one call, on a thread or an event loop.
- ``errors``: classification of exceptions as transient or permanent, and billed or not.
- ``circuit_breaker``: ending the calls to a service that is down.
- ``response_cache``: the responses that were billed at fit (``Remote(journal=)``).
- ``cache_migration``: reading cache files whose keys depend on the container.

The scheduler is imported on the first call, so that models without remote members start faster.
"""
