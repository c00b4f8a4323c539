"""Two stores with one contract."""

from rollcast_service.settings import Settings
from rollcast_service.stores.contract import Store


async def open_store(settings: Settings) -> Store:
    # Imported here, so that start-up pays only for the store in use.
    if settings.redis:
        from rollcast_service.stores.redis.connection import RedisConnection
        from rollcast_service.stores.redis.layout import Keyspace
        from rollcast_service.stores.redis.store import RedisStore

        return RedisStore(await RedisConnection.open(settings.redis.get_secret_value()), Keyspace(settings.namespace))
    from rollcast_service.stores.sqlite.database import Database
    from rollcast_service.stores.sqlite.store import SqliteStore

    return SqliteStore(await Database.open(settings.data, settings.namespace))
