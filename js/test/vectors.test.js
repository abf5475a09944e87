// docs/wire-vectors.json, which the Go code is tested against too. It leaves out what a dialer on a
// byte stream or WebTransport never meets: datagram Noise, paths and AES.

import assert from 'node:assert/strict'
import { createPrivateKey } from 'node:crypto'
import { readFileSync } from 'node:fs'
import test from 'node:test'
import { checkIdentity, identityKeyOf, peerIdOf, proveIdentity } from '../dist/address/identity.js'
import { parseTicket } from '../dist/address/ticket.js'
import { Channel } from '../dist/session/channel.js'
import { Multigram } from '../dist/session/multigram.js'
import { Deframer, delimited, join, Reader, u16, uv } from '../dist/wire/bytes.js'
import { Link } from '../dist/wire/link.js'
import { ConnectionRequest, ConnectionResponse, Control, StreamHeader } from '../dist/wire/messages.js'
import { Handshake } from '../dist/wire/noise.js'
import { Packer, Unpacker } from '../dist/wire/pack.js'
import { decodeRecords, encodeRecord } from '../dist/wire/record.js'

const read = (path) => readFileSync(new URL(`../../${path}`, import.meta.url), 'utf8')
const file = JSON.parse(read('docs/wire-vectors.json'))
const bytes = (text, encoding = 'hex') => new Uint8Array(Buffer.from(text, encoding))
const hex = (...parts) => Buffer.from(join(parts)).toString('hex')
const MALFORMED = { code: 'malformed' }

function each(group, list, check, isRelevant = () => true) {
  test(`${group}: ${list}`, async (t) => {
    const vectors = file[group][list].filter(isRelevant)
    assert.ok(vectors.length > 0)
    for (const vector of vectors) await t.test(vector.name, () => check(vector))
  })
}

const refused = (group, decode) => each(group, 'malformed', (vector) => assert.rejects(async () => decode(bytes(vector.bytes)), MALFORMED))

function inputOf(...parts) {
  const input = new Deframer()
  input.push(join(parts))
  return input
}

// Numbers and frames

each('varints', 'vectors', (vector) => {
  assert.equal(new Reader(bytes(vector.bytes)).uv(), Number(vector.value))
  if (Number.isSafeInteger(vector.value)) assert.equal(hex(uv(vector.value)), vector.bytes)
})
refused('varints', (encoded) => new Reader(encoded).uv())

each('frame', 'vectors', (vector) => {
  const input = inputOf(bytes(vector.bytes))
  for (const payload of vector.payloads) assert.equal(hex(input.next(65536)), payload)
  assert.equal(input.next(65536), undefined)
  assert.equal(hex(...vector.payloads.map((payload) => delimited(bytes(payload)))), vector.bytes)
})
refused('frame', (encoded) => new Link(assert.fail, inputOf(encoded)).read(assert.fail))

each('receipt', 'vectors', ({ bytes: encoded, kind, payload, count }) => {
  const frame = delimited(bytes(encoded))
  const [written, payloads] = [[], []]
  let arrived = 0
  const reader = new Link(() => undefined, inputOf(frame))
  for (let i = 0; i < count; i++) reader.send([], () => arrived++)
  reader.read((received) => payloads.push(hex(received.take())))
  assert.deepEqual([payloads, arrived], [payload ? [payload] : [], count ?? 0])

  // A receipt is the answer to that many counted frames and a ping.
  const writer = new Link((output) => written.push(output), inputOf(...Array(count ?? 0).fill([1, 2]), [1, 4]))
  if (kind === 'receipt') writer.read(() => undefined)
  else if (kind === 'ping') writer.ping()
  else writer.send([bytes(payload)], kind === 'counted' ? assert.fail : undefined)
  writer.flush()
  assert.equal(hex(...written), hex(frame))
})
refused('receipt', (encoded) => new Link(assert.fail, inputOf(delimited(encoded))).read(assert.fail))

// Protobuf

/** The values of the enums, from the schemas. */
const enums = Object.fromEntries(
  ['multiselect', 'control'].flatMap((name) =>
    [...read(`internal/wire/pb/${name}.proto`).matchAll(/^\s*([A-Z_]+) = (\d+);/gm)].map(([, key, value]) => [key, Number(value)]),
  ),
)
const byteFields = ['initial_payload', 'token']
/** Fields of features that the client does not offer, and hints that it does not use. It must skip them. */
const skipped = ['supported_protos', 'stream_requests', 'listen_addrs', 'muxer', 'protos', 'kicked', 'expiring', 'table', 'blocked', 'close']

/** Turns protobuf's JSON into what the client's decoders give. */
function valueOf(json, skip = skipped, name = '') {
  if (Array.isArray(json)) return json.map((item) => valueOf(item, skip, name))
  if (byteFields.includes(name)) return bytes(json, 'base64')
  if (name === 'instance') return BigInt(json)
  if (typeof json === 'string') return /^\d+$/.test(json) ? Number(json) : (enums[json] ?? json)
  if (typeof json !== 'object') return json
  const fields = Object.entries(json).filter(([key]) => !skip.includes(key))
  return Object.fromEntries(fields.map(([key, value]) => [key.replace(/_./g, (pair) => pair[1].toUpperCase()), valueOf(value, skip, key)]))
}

function protobuf(group, type, skip = skipped) {
  each(group, 'vectors', ({ bytes: encoded, fields, decode_only }) => {
    const value = valueOf(fields, skip)
    assert.deepEqual(type.decode(bytes(encoded)), value)
    if (!decode_only && !skip.some((name) => name in fields)) assert.equal(hex(type.encode(value)), encoded)
  })
}

protobuf('connection_requests', ConnectionRequest)
protobuf('connection_responses', ConnectionResponse, [...skipped, 'instance'])
protobuf('stream_headers', StreamHeader)
protobuf('controls', Control)
refused('connection_responses', ConnectionResponse.decode)
refused('stream_headers', StreamHeader.decode)
refused('controls', Control.decode)

// Multigram

async function demultiplex(frame) {
  const seen = {}
  const owner = {
    onOpen: (channel, header) => Object.assign(seen, { channel, header }),
    onAnswer: (channel) => Object.assign(seen, { channel, header: 'an answer' }),
    onFrame: (channel, payload) => Object.assign(seen, { channel, payload: hex(payload.take()) }),
  }
  const ending = await new Multigram({ read: () => undefined }, inputOf(delimited(join([[1], frame])))).run(owner).catch((error) => error)
  if (ending.code !== 'peer-closed') throw ending
  return seen
}

each('multigram', 'vectors', async ({ bytes: encoded, channel, header, payload }) => {
  const wanted = { channel, ...(header && { header: header.is_response ? 'an answer' : valueOf(header) }), ...(payload && { payload }) }
  assert.deepEqual(await demultiplex(bytes(encoded)), wanted)
  if (header && payload) return // the client sends them apart
  const written = []
  const muxer = new Multigram({ write: (output) => written.push(output) }, new Deframer())
  if (header) muxer.open(channel).announce(valueOf(header))
  else muxer.open(channel).send([bytes(payload)])
  muxer.flush()
  assert.equal(hex(...written), hex(delimited(join([[1], bytes(encoded)]))))
})
refused('multigram', demultiplex)

// A channel's layers

/** An unreliable channel on datagrams, with or without `order`. */
function channelOf(isOrdered) {
  const [sent, drops, records] = [[], [], []]
  const send = (frame, onDone) => {
    sent.push(join(frame))
    onDone?.()
  }
  const session = { drop: (reason) => drops.push(reason), hold: () => true, notify() {} }
  const channel = new Channel({ session, id: 5, header: { waived: isOrdered ? 1 : 3 }, lane: { isLossy: true, chunkSize: 100, send, close() {} } })
  channel.onEnd = () => undefined
  channel.onRecord = (record) => records.push(hex(record.data))
  return { channel, sent, drops, records, receive: (...parts) => channel.onFrame(new Reader(join(parts)), true) }
}

const CHUNK = bytes('04006869')
const DATA = join([[0, 0, 0, 0, 4], CHUNK])

each('order', 'vectors', (vector) => {
  const { drops, records, receive } = channelOf(true)
  const number = bytes(vector.bytes).subarray(0, 4)
  const numbered = (n) => bytes(n.toString(16).padStart(8, '0'))
  receive(number, DATA)
  receive(numbered(vector.number), DATA)
  receive(numbered(vector.number + 1), DATA)
  assert.deepEqual([records, drops], [['6869', '6869'], ['stale']])
  if (vector.number > 0) return
  const { channel, sent } = channelOf(true)
  channel.enqueue({ record: CHUNK.subarray(1) })
  channel.pump()
  assert.equal(hex(sent[0]), hex(number, DATA))
})
refused('order', (encoded) => channelOf(true).receive(encoded))

each('credit', 'vectors', ({ bytes: encoded, kind, total }) => {
  const { channel, sent, drops, records, receive } = channelOf(false)
  const head = bytes(encoded).subarray(0, 5)
  const totalOf = (frame) => new DataView(frame.buffer).getUint32(1)
  receive(head, kind === 'data' ? CHUNK : [])
  if (kind === 'lapsing') return assert.deepEqual(drops, ['unknown_frame']) // the client does not offer the feature
  if (kind === 'grant') {
    // It sends until it has reached the total, which its last chunk may pass.
    for (let i = 0; i < 1000; i++) channel.enqueue({ record: new Uint8Array(99) })
    channel.pump()
    assert.equal(totalOf(sent.at(-1)), Math.ceil(total / 100) * 100)
    return channel.end(new Error('the test is over'))
  }
  assert.deepEqual(records, kind === 'data' ? ['6869'] : [])
  assert.deepEqual([sent[0][0], totalOf(sent[0])], [1, total + 2 ** 20]) // a grant of the client's window
})
refused('credit', (encoded) => channelOf(false).receive(encoded))

each('pack', 'vectors', ({ chunks, records, chunk_size }) => {
  const unpacker = new Unpacker(true, () => undefined)
  assert.deepEqual(chunks.flatMap((chunk) => unpacker.read(new Reader(bytes(chunk.bytes))).map((record) => hex(record))), records)
  assert.equal(unpacker.cost, 0)
  if (!chunk_size || chunks.length > 1) return // where to cut a record is the sender's choice
  const packer = new Packer()
  for (const record of records) packer.push({ record: bytes(record) })
  assert.equal(hex(...packer.cut(chunk_size)), chunks[0].bytes)
})
refused('pack', (encoded) => new Unpacker(true, assert.fail).read(new Reader(encoded)))

each('records', 'vectors', ({ bytes: encoded, kind, number, code, data, messages, lifetime, timeout }) => {
  const record = { kind: code ? 3 : kind, number: number && Number(number), code, data: bytes(data ?? ''), lifetime, timeout }
  const defined = Object.fromEntries(Object.entries(record).filter(([, value]) => value !== undefined))
  assert.deepEqual(decodeRecords(bytes(encoded)), messages?.map((message) => ({ kind: 0, data: bytes(message) })) ?? [defined])
  if (!messages && typeof number !== 'string') assert.equal(hex(encodeRecord(record)), encoded)
})
refused('records', decodeRecords)

// Keys and Noise

async function keyPair(name, secret) {
  const pkcs8 = Buffer.from(`302e020100300506032b65${name === 'Ed25519' ? '70' : '6e'}04220420${secret}`, 'hex')
  const { x } = createPrivateKey({ key: pkcs8, format: 'der', type: 'pkcs8' }).export({ format: 'jwk' })
  return {
    privateKey: await crypto.subtle.importKey('pkcs8', pkcs8, name, false, [name === 'Ed25519' ? 'sign' : 'deriveBits']),
    publicKey: await crypto.subtle.importKey('raw', bytes(x, 'base64url'), name, true, []),
  }
}

each('peer_ids', 'vectors', async (vector) => {
  const identityKey = await identityKeyOf(await keyPair('Ed25519', vector.seed))
  assert.equal(hex(identityKey), vector.identity_key)
  assert.equal(await peerIdOf(identityKey), vector.text)
})

const hasClientsExtensions = ({ initiator }) => Object.keys(initiator.payload.extensions).join() === 'stream_muxers'

each(
  'noise_streams',
  'vectors',
  async ({ initiator, responder, messages: [first, second, third, ...records] }) => {
    const framed = (message) => hex(u16(message.length), message)
    const unframed = (message) => inputOf(bytes(message.bytes)).next16()
    const key = await keyPair('Ed25519', initiator.seed)
    const handshake = new Handshake(await keyPair('X25519', initiator.ephemeral_private), await keyPair('X25519', initiator.static_private))
    assert.equal(framed(await handshake.writeFirst()), first.bytes)

    const { staticKey, payload } = await handshake.readSecond(unframed(second))
    assert.deepEqual(await checkIdentity(responder.peer_id, staticKey, payload), { streamMuxers: responder.payload.extensions.stream_muxers })
    await assert.rejects(checkIdentity(initiator.peer_id, staticKey, payload), { code: 'wrong-peer' })
    await assert.rejects(checkIdentity(responder.peer_id, staticKey.toReversed(), payload), { message: /signature/ })

    const { message, sending, receiving } = await handshake.writeThird((ours) => proveIdentity(key, ours, valueOf(initiator.payload.extensions)))
    assert.equal(framed(message), third.bytes)
    for (const record of records) {
      if (record.from === 'initiator') assert.equal(framed(sending.seal(bytes(record.payload))), record.bytes)
      else assert.equal(hex(receiving.open(unframed(record))), record.payload)
    }
    assert.throws(() => receiving.open(unframed(records.at(-1))), MALFORMED) // a replay
  },
  hasClientsExtensions,
)

// Tickets

each('tickets', 'vectors', async (vector) => {
  const multiaddrs = vector.addrs.map((addr) => (addr.startsWith('/dnsaddr/') ? '/unknown' : addr)) // a page cannot resolve it
  assert.deepEqual(await parseTicket(vector.text), { peer: vector.peer_id, multiaddrs })
})
each(
  'tickets',
  'malformed',
  (vector) => assert.rejects(parseTicket(vector.text), { message: new RegExp(vector.error) }),
  (vector) => vector.text.startsWith('mv'),
)
