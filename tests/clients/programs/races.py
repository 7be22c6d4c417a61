"""Tasks that race through the async clients, and note each moment at which they run."""

import asyncio
from functools import partial

import aiohttp
import httpx
import openai
from clients.programs import QUESTION, URL


async def _httpx(note):
    async with httpx.AsyncClient(verify=False) as client:
        note((await client.get(f"{URL}/whole")).text)
        async with client.stream("GET", f"{URL}/chunks") as response:
            async for line in response.aiter_lines():
                note(line)
                if line == "2":
                    break
        note("left")


async def _aiohttp(note):
    async with aiohttp.ClientSession() as session:
        async with session.post(f"{URL}/whole", json={}) as response:
            note(await response.text())
        async with session.get(f"{URL}/chunks") as response:
            async for line in response.content:
                note(line)
                if line == b"2\n":
                    break
        note("left")


async def _openai(note):
    async with openai.AsyncOpenAI(base_url=URL, api_key="any") as client:
        ask = partial(client.chat.completions.create, model="any", messages=[QUESTION])
        note((await ask()).id)
        async for chunk in await ask(stream=True):
            note(chunk.id)
        async for chunk in await ask(stream=True):
            note(chunk.id)
            break
        note((await ask()).id)


async def _race(client):
    notes = []

    async def task(number):
        await client(lambda what: notes.append([number, what]))
        for _ in range(3):
            notes.append([number, "closed"])
            await asyncio.sleep(0)

    await asyncio.gather(*map(task, range(4)))
    return notes


SCENARIOS = {
    f"{client.__name__[1:]} {number}": partial(_race, client)
    for client in (_httpx, _aiohttp, _openai)
    for number in range(8)
}
