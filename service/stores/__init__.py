"""Two stores with one contract."""

from service.settings import Settings
from service.stores.contract import Store


async def open_store(settings: Settings) -> Store:
    # Imported here, so that start-up pays only for the store in use.
    if settings.redis:
        from service.stores.redis_link import RedisLink
        from service.stores.redis_store import RedisStore

        return RedisStore(await RedisLink.open(settings.redis.get_secret_value()))
    from service.stores.sqlite_link import SqliteLink
    from service.stores.sqlite_store import SqliteStore

    return SqliteStore(SqliteLink(settings.data))
