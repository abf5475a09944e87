// The decoders, on input that nobody thought of. The seed is fixed; MISSIVE_SEED tries another.

import assert from 'node:assert/strict'
import { createHash } from 'node:crypto'
import test from 'node:test'
import { setImmediate as turn } from 'node:timers/promises'
import { base58 } from '@scure/base'
import fc from 'fast-check'
import { parseAddress } from '../dist/address/address.js'
import { Handlers } from '../dist/handlers.js'
import { Multigram } from '../dist/session/multigram.js'
import { Session } from '../dist/session/session.js'
import { Deframer, delimited, join, Reader, u32, uv } from '../dist/wire/bytes.js'
import { ConnectionResponse, Control, NoisePayload, StreamHeader } from '../dist/wire/messages.js'
import { Packer, Unpacker } from '../dist/wire/pack.js'
import { decodeRecords, encodeRecord } from '../dist/wire/record.js'

fc.configureGlobal({ seed: Number(process.env.MISSIVE_SEED ?? 1), numRuns: 1000 })

const holds = (name, ...property) => test(name, () => fc.assert(fc.asyncProperty(...property)))
const bytes = (maxLength, minLength = 0) => fc.uint8Array({ minLength, maxLength, size: 'max' })
const small = fc.nat(12)
/** Bytes of which many are small, as kinds, tags and lengths are. */
const junk = fc.array(fc.oneof(small, fc.nat(255)), { maxLength: 40, size: 'max' }).map((list) => Uint8Array.from(list))

/** Sound bytes, with one changed, or cut short. */
const damaged = (sound) =>
  fc.tuple(sound, fc.nat(), fc.option(fc.nat(255), { freq: 3 })).map(([input, place, byte]) => {
    const at = place % input.length
    if (input.length === 0) return input
    return byte === null ? input.subarray(0, at) : input.with(at, byte)
  })

const partial = (fields, ...requiredKeys) => fc.record(fields, { requiredKeys, noNullPrototype: true })
const protocol = partial({ name: fc.oneof(fc.constant('/chat'), fc.string({ unit: 'grapheme' })), staticId: small })
const header = partial(
  {
    protocol,
    initialPayload: junk,
    isResponse: fc.boolean(),
    alternatives: fc.array(partial({ protocol, initialPayload: junk }, 'protocol'), { minLength: 1, maxLength: 2 }),
    kind: fc.nat(4),
    channel: fc.maxSafeNat(),
    waived: small,
    layers: fc.subarray(['repeat', 'order', 'credit', 'pack'], { minLength: 1 }),
    priority: fc.integer(),
    isRequest: fc.boolean(),
    latest: fc.boolean(),
  },
  'protocol',
)
const control = fc.oneof(
  partial({ resetChannel: partial({ channel: small, reason: small, detail: fc.string(), notRun: fc.boolean() }) }),
  partial({ cancel: partial({ channel: small, request: small }) }),
  partial({ goAway: partial({ done: fc.boolean(), final: fc.boolean() }) }),
)
const limits = { lifetime: fc.integer({ min: 1, max: 1e9 }), timeout: fc.nat() }
const record = fc.oneof(
  partial({ kind: fc.constant(0), data: junk }, 'kind', 'data'),
  partial({ kind: fc.constantFrom(1, 2, 3), number: fc.oneof(small, fc.maxSafeNat()), data: junk }, 'kind', 'number', 'data'),
  partial({ kind: fc.constant(3), number: small, code: fc.integer({ min: 1, max: 2 ** 32 - 1 }), data: junk }, 'kind', 'number', 'code', 'data'),
  partial({ kind: fc.constant(1), number: small, data: junk, ...limits }, 'kind', 'number', 'data', 'lifetime', 'timeout'),
  fc.constant({ kind: 4, data: new Uint8Array() }),
)

holds('a varint is read as it was written', fc.maxSafeNat(), (n) => new Reader(Uint8Array.from(uv(n))).uv() === n)
holds('so is a header', header, (value) => assert.deepEqual(StreamHeader.decode(StreamHeader.encode(value)), value))
holds('so is a control message', control, (value) => assert.deepEqual(Control.decode(Control.encode(value)), value))
holds('so is a record', record, (value) => assert.deepEqual(decodeRecords(encodeRecord(value)), [value]))

holds('frames do not depend on where a stream is cut', fc.array(bytes(300)), fc.infiniteStream(fc.nat(200)), (frames, cuts) => {
  const [input, received] = [new Deframer(), []]
  for (const stream = new Reader(join(frames.map(delimited))); stream.left > 0; ) {
    input.push(stream.take(Math.min(stream.left, cuts.next().value)))
    for (let frame; (frame = input.next(300)); ) received.push(frame)
  }
  assert.deepEqual(received, frames)
})

function pack(records, size) {
  const [packer, chunks] = [new Packer(), []]
  for (const record of records) packer.push({ record })
  while (packer.cost > 0) chunks.push(join(packer.cut(size)))
  return chunks
}
const records = fc.array(bytes(600, 1), { maxLength: 8 })
const chunkSize = fc.integer({ min: 20, max: 500 })

holds('records survive any size of chunk', records, chunkSize, (sent, size) => {
  const [chunks, unpacker] = [pack(sent, size), new Unpacker(true, assert.fail)]
  assert.ok(chunks.every(({ length }) => length <= size))
  assert.deepEqual(chunks.flatMap((chunk) => unpacker.read(new Reader(chunk))), sent)
  assert.equal(unpacker.cost, 0)
})

const lossy = fc.tuple(records, chunkSize).chain(([sent, size]) => fc.tuple(fc.constant(sent), fc.shuffledSubarray(pack(sent, size))))
holds('lost and reordered chunks give only records that were sent, once', lossy, ([sent, chunks]) => {
  const [left, unpacker] = [sent.map(String), new Unpacker(false, assert.fail)]
  for (const received of chunks.flatMap((chunk) => unpacker.read(new Reader(chunk)))) {
    assert.ok(left.includes(String(received)))
    left.splice(left.indexOf(String(received)), 1)
  }
})

const decoders = {
  header: [StreamHeader.decode, header.map(StreamHeader.encode)],
  control: [Control.decode, control.map(Control.encode)],
  response: [ConnectionResponse.decode, partial({ status: small, errorMsg: fc.string() }).map(ConnectionResponse.encode)],
  'Noise payload': [NoisePayload.decode, partial({ identityKey: junk, extensions: partial({ webtransportCerthashes: fc.array(junk) }) }).map(NoisePayload.encode)],
  record: [decodeRecords, record.map(encodeRecord)],
  chunk: [(input) => new Unpacker(true, () => undefined).read(new Reader(input)), records.map((sent) => join(pack(sent, 50)))],
}
for (const [name, [decode, sound]] of Object.entries(decoders)) {
  holds(`any ${name} is read, or is called malformed`, fc.oneof(junk, damaged(sound)), (input) => {
    try {
      decode(input)
    } catch (error) {
      assert.equal(error.code, 'malformed', error)
    }
  })
}

/** A ticket with a sound checksum and length, so that its items are read. */
function ticketOf(items) {
  const body = join([new Uint8Array(33), items])
  const digits = base58.encode(join([body, createHash('sha256').update(body).digest().subarray(0, 3)]))
  return `mv1${base58.encode(Uint8Array.of(digits.length + 5)).padStart(2, '1')}${digits}`
}
const item = Uint8Array.of(0x28, 192, 0, 2, 7, 0, 80, 0x40)
const word = fc.constantFrom('ip4', 'ip6', 'dns', '::1', '1.2.3.4', 'tcp', 'udp', '80', '99999', 'ws', 'tls', 'sni', 'http-path', '%', 'a@b', 'certhash')
const ID = '12D3KooWJWoaqZhDaoEFshF7Rh1bpY9ohihFhzcW6d69Lr2NASuq'
const words = fc.tuple(fc.constantFrom('', '/dns/a/tcp/80', '/dns/a/tcp/80/ws/http-path', '/dns/a/udp/80/quic-v1/webtransport'), fc.array(word, { maxLength: 5 }))
const address = fc.oneof(
  fc.string({ unit: 'binary' }),
  fc.oneof(junk, damaged(fc.constant(item))).map(ticketOf),
  words.map(([start, rest]) => [start, ...rest, 'p2p', ID].join('/')),
)
holds('any address gives URLs, or is called bad', address, (text) =>
  parseAddress(text).then(
    ({ endpoints }) => assert.ok(endpoints.every(({ url }) => /^(wss?|https):$/.test(new URL(url).protocol) && !new URL(url).username)),
    (error) => assert.equal(error.code, 'bad-address', error),
  ),
)

// A whole session, to which a node sends frames in any order: 5 is its control channel, and 4 and 6 are the client's.

const data = (id, encoded) => join([[2], uv(2 * id), [0], u32(1), uv(encoded.length + 1), encoded])
const announce = (id, fields) => join([[2], uv(2 * id + 1), delimited(StreamHeader.encode(fields))])
const id = fc.constantFrom(4, 6, 7, 9, 11, 13)
const frame = fc.oneof(
  fc.tuple(fc.constantFrom(7, 9, 11, 13), header).map(([channel, fields]) => announce(channel, fields)),
  fc.constantFrom(4, 6).map((channel) => announce(channel, { protocol: {}, isResponse: true })),
  fc.tuple(id, record).map(([channel, value]) => data(channel, encodeRecord(value))),
  control.map((value) => data(5, encodeRecord({ kind: 0, data: Control.encode(value) }))),
  fc.constantFrom(Uint8Array.of(3, 1), Uint8Array.of(4)),
)
const frames = fc.array(fc.oneof({ arbitrary: frame, weight: 12 }, damaged(frame)), { maxLength: 25, size: 'max' })

holds('a session survives any frames or ends with a cause, and leaves no call waiting', frames, async (sent) => {
  const opening = [announce(5, { protocol: { staticId: 4 }, kind: 3 }), announce(9, { protocol: { name: '/chat' }, kind: 1 })]
  const input = [...opening, ...sent].map(delimited)
  const handlers = new Handlers()
  handlers.messages.set('/chat', (message) => message)
  handlers.streams.set('/chat', ({ readable, writable }) => readable.pipeTo(writable))
  const muxer = new Multigram({ read: () => turn(input.shift()), write() {} }, new Deframer())
  const session = new Session({ handlers, drop() {}, doubt() {}, notify() {} }, { transport: 'websocket', muxer, hasFeatures: true, hangUp() {} })
  const request = session.sender('/chat', '/chat', { waived: 0 }).request({ data: new Uint8Array(1) })
  const read = session.openStream('/chat').readable.pipeTo(new WritableStream())
  const calls = Promise.allSettled([request, read])
  session.start()
  const error = await session.ended
  assert.equal(error.cause, undefined, error.cause) // anything else that was thrown would be wrapped
  for (const { reason } of await calls) assert.ok(reason === undefined || typeof reason.code === 'string', reason)
})
