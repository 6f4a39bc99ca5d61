"""Routes for saving and restoring a snapshot of the whole state."""

import base64
import hashlib
import logging
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError

from steppe.api.errors import BodyTooLarge
from steppe.api.request import ApiRequest
from steppe.api.write_replies import empty_reply
from steppe.model.errors import Invalid
from steppe.server import snapshots
from steppe.state import archive

log = logging.getLogger(__name__)


async def save(request: ApiRequest) -> web.Response:
    server, index = request.server, request.state.index
    with request.context.load.snapshots:
        tables, now = snapshots.capture(server.state, server.keyring), server.store.clock()
        pack = partial(archive.pack, tables, index, now, server.state.format)
        packed = await request.compute_in_thread(pack)
    digest = await request.compute_in_thread(lambda: hashlib.sha256(packed).digest())
    headers = {
        "Content-Type": "application/gzip",
        "Digest": f"sha-256={base64.b64encode(digest).decode()}",
        "X-Nomad-Index": str(index),
        "X-Nomad-KnownLeader": "true",
        "X-Nomad-LastContact": "0",
    }
    return web.Response(body=packed, headers=headers)


async def restore(request: ApiRequest) -> web.Response:
    keyring, losses = request.server.keyring, request.server.losses
    with request.context.load.snapshots:
        snapshot = await request.compute_in_thread(partial(archive.unpack, await _upload(request)))
        _, index = await request.transact(
            lambda tx: snapshots.restore(tx, keyring, snapshot, losses.lost_positions)
        )
    log.warning("snapshot %s is restored, at index %d", snapshot.meta.id, index)
    return empty_reply(index)


async def _upload(request: ApiRequest) -> bytes:
    """Read the snapshot, which has a far higher size limit than other bodies."""
    received, limit = bytearray(), archive.LARGEST_ARCHIVE
    try:
        async for data in request.http.content.iter_any():
            received += data
            if max(len(received), request.http.content_length or 0) > limit:
                raise BodyTooLarge(f"the snapshot is larger than the limit of {limit >> 30} GiB")
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError) as error:
        raise Invalid(f"the snapshot did not arrive whole: {error}") from error
    return bytes(received)
