"""The shop's tables, which schema.sql creates."""

from async_lru import alru_cache
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from .settings import get_settings

pool = AsyncConnectionPool(get_settings().database_url, kwargs={"row_factory": dict_row}, open=False)


async def query(sql, *parameters):
    async with pool.connection() as connection:
        cursor = await connection.execute(sql, parameters)
        return await cursor.fetchall()


async def load_config():
    return {row["name"]: row["value"] for row in await query("SELECT name, value FROM config")}


@alru_cache(maxsize=10_000, ttl=600)
async def get_customer(customer_id):
    [customer] = await query("SELECT id, name, plan FROM customers WHERE id = %s", customer_id)
    return customer
